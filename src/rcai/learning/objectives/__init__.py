"""What an agent minimises: the entropic risk, a static CVaR, or the mean cost under limits."""
