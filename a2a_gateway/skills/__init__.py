"""The skills of the built-in store agent: records, leases, tool search, memory and work coordination.

To add a skill, write a function under `@skill` (skill.py) in the folder for its subject, and list it in catalog.py.
"""
