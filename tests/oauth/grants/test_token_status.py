from tests.harness.oauth import App, ProofKey, error_of, listing


def ask(client, endpoint, token):
    return client.gateway.http.post(f"/oauth/{endpoint}", data={"token": token}, auth=(client.name, client.secret))


def test_a_client_revokes_its_own_tokens_alone_and_that_survives_a_crash(stopped):
    owner, other = stopped.add_client(), stopped.add_client()
    stopped.start()
    revoked, kept = owner.with_token().token, owner.token
    assert error_of(ask(other, "revoke", kept)) == "unauthorized_client"
    assert error_of(stopped.http.post("/oauth/revoke", data={"token": kept})) == "invalid_client"
    assert [ask(owner, "revoke", each).status_code for each in (revoked, revoked, "garbage", "a2ar_x.y")] == [200] * 4
    for _ in range(2):
        assert (listing(stopped, revoked).status_code, listing(stopped, kept).status_code) == (401, 200)
        assert stopped.record_of(listing(stopped, revoked))["cause"] == "revoked"
        stopped.kill()
        stopped.start()


def test_revoking_a_refresh_token_ends_its_grant(gateway, browser):
    app = App(gateway)
    tokens = app.tokens_of(browser.sign_in())
    assert app.post("revoke", token=tokens["access_token"]).status_code == 200
    tokens = app.refresh(tokens["refresh_token"]).json()
    assert app.post("revoke", token=tokens["refresh_token"]).status_code == 200
    assert (listing(gateway, tokens["access_token"]).status_code, error_of(app.refresh(tokens["refresh_token"]))) == (
        401,
        "invalid_grant",
    )


def test_introspection_tells_only_the_holder_and_those_whom_policy_permits(gateway, alice, bob, browser):
    key, auditor = ProofKey(gateway), gateway.add_client("--group", "admins", "--scope", "admin")
    token = key.token_for(alice, scope="read")
    facts = {"active": True, "client_id": "alice", "sub": alice.uid, "scope": "read", "token_type": "DPoP"}
    for asker in (alice, auditor):
        assert (facts | {"cnf": {"jkt": key.thumbprint}}).items() <= ask(asker, "introspect", token).json().items()
    assert ask(bob, "introspect", token).json() == ask(alice, "introspect", "garbage").json() == {"active": False}
    ask(alice, "revoke", token)
    assert ask(auditor, "introspect", token).json() == {"active": False}

    app = App(gateway)
    spent = app.tokens_of(browser.sign_in())["refresh_token"]
    newest = app.refresh(spent).json()["refresh_token"]
    assert [ask(auditor, "introspect", each).json()["active"] for each in (spent, newest)] == [False, True]
    gateway.cli("lock", "add", f"client:{app.name}", "--reason", "test")
    assert ask(auditor, "introspect", newest).json() == {"active": False}
