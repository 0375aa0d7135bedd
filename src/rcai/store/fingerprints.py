from rcai.store.sources import Program as Program
