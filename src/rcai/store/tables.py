from rcai.store.batches import read_table as read_table  # ALIAS
