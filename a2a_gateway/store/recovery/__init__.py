"""Recovery brings the store back: by itself at each start and after damage, or by a restore that an admin asks for."""
