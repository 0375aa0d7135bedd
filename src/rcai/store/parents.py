from rcai.store.batches import parent_store as parent_store  # ALIAS
