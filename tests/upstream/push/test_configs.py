import msgspec

from a2a_gateway.upstream.push.configs import _ConfigSecrets


def test_a_configs_encrypted_json_keeps_the_member_names_that_stores_have():
    names = [field.encode_name for field in msgspec.structs.fields(_ConfigSecrets)]
    assert names == ["webhook", "for_agent", "owner", "situation"]
