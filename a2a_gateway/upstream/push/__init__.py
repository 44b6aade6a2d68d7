"""Push notifications: configs, the outbox and delivery to callers' webhooks."""
