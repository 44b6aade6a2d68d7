"""Keys and signatures, built on joserfc. Cards, tokens and client assertions are all verified here."""
