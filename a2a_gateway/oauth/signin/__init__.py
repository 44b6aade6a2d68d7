"""The browser's side of the authorization server: sign-in by link or by OpenID Connect, and consent."""
