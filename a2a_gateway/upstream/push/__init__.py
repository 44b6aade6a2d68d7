"""This package relays push notifications: it stores configs, queues events and posts them to callers' webhooks."""
