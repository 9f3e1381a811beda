"""`tickwork accounts` and `--account`."""

import json

import pytest


def test_an_account_is_set_charged_and_raised(user):
    user.serve(lambda seen: "Done.")
    run = ("run", user.blueprint(), "--task", "Go.", "--account", "acme")
    assert "No accounts yet" in user("accounts").stderr
    first = user(*run, "--json")
    assert "Account 'acme' is new" in first.stderr
    spent = json.loads(first.stdout)["usage"]
    user("accounts", "acme", "--max-tokens", "100", "--period", "Month")
    paused = user.json(*run, code=3)
    assert "tickwork accounts acme --max-tokens" in paused["reason"]

    user("accounts", "acme", "--max-cost", "$20")
    limits = {"max_tokens": 100, "max_cost_usd": 20}
    assert user.json("accounts") == [
        {"name": "acme", "limits": limits, "period": "month", "usage": spent}
    ]
    assert user("accounts").stdout.split()[-7:-4] == ["acme", "month", "1"]
    user("accounts", "acme", "--no-limits", "--period", "ever")
    assert user.json("resume", paused["run_id"])["status"] == "complete"
    (account,) = user.json("accounts", "acme")
    assert (account["limits"], account["period"], account["usage"]["calls"]) == ({}, None, 2)


@pytest.mark.parametrize(
    ("args", "code", "problem"),
    [
        (["accounts", "nobody"], 1, "No such account"),
        (["accounts", "--max-cost", "1"], 2, "name the account"),
        (["accounts", "a", "--max-cost", "1", "--no-limits"], 2, "cannot be used with"),
        (["accounts", " a", "--max-cost", "1"], 2, "cannot be an account's name"),
        (["serve", "--account", ""], 2, "cannot be an account's name"),
    ],
)
def test_a_mistake_is_explained(user, args, code, problem):
    assert problem in user(*args, code=code).stderr
