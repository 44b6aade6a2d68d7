"""The edge turns wire requests into calls for the gate, and results into responses. It decides nothing."""
