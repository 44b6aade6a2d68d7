"""The admin API's OpenAPI 3.1 description, made from its operations."""
