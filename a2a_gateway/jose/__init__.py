"""Keys and signatures, on joserfc. Cards, tokens and client assertions all verify through here."""
