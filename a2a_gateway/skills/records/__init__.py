"""The skills for versioned JSON records."""
