"""What only the folders and commands of earlier releases need."""
