"""The parts of docs/reference.md. Each gives blocks of Markdown."""
