"""Small changes to valid samples, so that most of an input still fits and the parser gets far into it."""

import json

ODD_TEXTS = [
    *("", " ", ".", "..", "/", "a/b", "%", "%ff", "%2F", "=", "====", "A", "AA", "-1", "0", "1e3", "true", "None"),
    *("\0", "\n", "a\r\nb: c", "\x7f", "\x85", "\u2028", "\ufeff", "\u202e", "é", "İ", "ß", "²", "٣", "\U0001f9fe"),
    *("\ud800", "{0}", "%s", "`$", '"', "\\", "*", "x" * 513, "9" * 5000, "http://[", "https://a.example:99999"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "2026-02-30", "2016-12-31T23:59:60Z"),
]
ODD_NUMBERS = [0, 1, -1, 2, 0.5, -0.0, 1.0, 2**31, 2**53, 2**63, 2**64, -(2**63) - 1, 10**400, 1e308, -1e308, 5e-324]
_ODD_SHAPES = [None, True, False, [], {}, [None], [[]], [{}], [""], {"": None}, {"a": {}}]
_ODD_BYTES = [
    b"\0",
    b"\xff",
    b"\xc3",
    b"\xef\xbb\xbf",
    b"\xed\xa0\x80",
    *(bytes([b]) for b in b'\r\n\t "\\,:.=-+/%[]{}09'),
]


def odd_value(random):
    return _copy(random.choice(random.choice([ODD_TEXTS, ODD_NUMBERS, _ODD_SHAPES])))


def mutated(random, sample, names=()):
    """A copy of some JSON with a few changes. `names` are members that the parser knows and the sample lacks."""
    root = [_copy(sample)]
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        places = list(_places(root))
        holder, key = random.choice(places)
        other_holder, other_key = random.choice(places)
        value, other = holder[key], _copy(other_holder[other_key])
        match random.randrange(9):
            case 0 if holder is not root:
                del holder[key]
            case 1:
                holder[key] = other
            case 2:
                holder[key] = _nested(random, value)
            case 3 if isinstance(holder, dict):
                holder[_respelt(random, key)] = holder.pop(key) if random.randrange(2) else _copy(value)
            case 4 if isinstance(holder, dict):
                holder[random.choice([*names, str(other_key)])] = random.choice([other, odd_value(random)])
            case 3 | 4 if holder is not root:
                holder.append(random.choice([_copy(value), other]))
            case 5 | 6 if isinstance(value, str):
                holder[key] = mangled_text(random, value, ODD_TEXTS)
            case _:
                holder[key] = odd_value(random)
    return root[0]


def mutated_json(random, sample, names=()):
    """As bytes, which are now and then no JSON at all."""
    content = json.dumps(mutated(random, sample, names)).encode()
    return content if random.randrange(8) else mangled(random, content)


def mangled(random, content, pieces=()):
    """Bytes with a few stretches flipped, cut, moved, repeated or put in."""
    flipped = bytearray(content)
    if content and not random.randrange(3):
        flipped[random.randrange(len(content))] ^= 1 << random.randrange(8)
        return bytes(flipped)
    return mangled_text(random, content, [*_ODD_BYTES, *pieces, random.randbytes(4)])


def mangled_text(random, text, pieces):
    """It takes a list too, such as a file's lines, with lists for pieces."""
    for _ in range(random.choice([1, 1, 2, 4])):
        start, elsewhere = (random.randint(0, len(text)) for _ in range(2))
        end = start + random.choice([0, 1, 1, 2, 5, random.randint(0, len(text))])
        put = [text[:0], text[start:end] * 2, text[elsewhere : elsewhere + 8], *random.choices(pieces, k=3)]
        text = text[:start] + random.choice(put) + text[end:]
    return text


def _copy(value):
    return json.loads(json.dumps(value))


def _places(holder):
    for key in holder if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def _nested(random, value):
    is_list = random.randrange(2)
    for _ in range(random.choice([1, 1, 1, 55, 70])):
        value = [value] if is_list else {"value": value}
    return value


def _respelt(random, key):
    in_snake_case = "".join(f"_{each.lower()}" if each.isupper() else each for each in key)
    return random.choice([in_snake_case, key.upper(), random.choice(ODD_TEXTS)])
