"""Study files and `frontier`, which only call the commands below them."""
