"""The admin API's OpenAPI 3.1 document, and the JSON Schemas in it."""
