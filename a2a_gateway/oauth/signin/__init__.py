"""Browser sign-in and consent."""
