"""The table of predictions: its columns, and how it is read again."""
