"""The gateway beside a bare pass-through and LiteLLM. Run it with `make bench`; it needs Linux's /proc."""
