"""`plot` and `report`: they read a folder, and write its figures and documents."""
