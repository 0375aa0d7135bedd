"""`plot` and `report`: read a folder, have it analysed and rendered, and write the outcome."""
