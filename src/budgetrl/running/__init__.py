"""The episode loop, the ledger, regret, and the live agent."""
