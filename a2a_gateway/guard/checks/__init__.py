"""The checks package has the guard's checks: one file for each check on text, and `files.py` for those on files.

To add a check on text:
- Write a file here whose `find` yields a `TextMatch` for each finding. `phrases.py` is the smallest example.
- Add its name to `Check`, and its mode to `Checks`, in config/guard.py.
- Call it in `TextScanner._visible` in text_scanner.py, and add its pattern to prefilter.py, or it will be skipped.
  If it holds text back, add the pattern of an unfinished match there too.

To detect another vendor's token, add a row to `_TOKENS` in `secrets.py`, and any new kind to `SecretKind`.
"""
