"""Where the ledger, the counters and the model are kept."""
