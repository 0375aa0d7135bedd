"""What a learner minimises, where that is not the entropic risk."""
