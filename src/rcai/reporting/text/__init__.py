"""Tables, sentences and documents, made in memory."""
