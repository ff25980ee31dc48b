"""Send the scenarios, and print the table."""

from concurrent.futures import ThreadPoolExecutor

import httpx

from mistral_triton.commands.check.observed import observe
from mistral_triton.commands.check.scenarios import Json, Scenario, scenarios
from mistral_triton.commands.check.verdicts import broken_guarantees, judgement
from mistral_triton.errors import SetupError

_ROW = "{:<18}{:<8}{:<9}{:<26}{}"


def check(url: str, model: str | None, api_key: str | None, max_tokens: int) -> int:
    url = url if "://" in url else f"http://{url}"
    base = url.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1") + "/v1"
    headers = {"authorization": f"Bearer {api_key}"} if api_key else {}
    with httpx.Client(base_url=base, headers=headers, timeout=600) as client:
        common = {"model": model or _first_model(client), "max_tokens": max_tokens}
        trials, failures = scenarios(), 0
        print(
            _ROW.format("Scenario", "Stream", "Effort", "Model's judgement", "Server's guarantees")
        )
        with ThreadPoolExecutor(8) as pool:
            results = pool.map(lambda trial: _try(client, trial[0], {**common, **trial[1]}), trials)
            for (scenario, variant), (broken, judged) in zip(trials, results, strict=True):
                failures += bool(broken)
                verdict = "BROKEN: " + "; ".join(broken) if broken else "kept"
                stream, effort = variant["stream"], variant.get("reasoning_effort", "unset")
                row = _ROW.format(scenario.name, "yes" if stream else "no", effort, judged, verdict)
                print(row, flush=True)
    print(f"\nGuarantees kept in {len(trials) - failures} of {len(trials)} requests.")
    return 1 if failures else 0


def _first_model(client: httpx.Client) -> str:
    try:
        return str(client.get("/models").raise_for_status().json()["data"][0]["id"])
    except (httpx.HTTPError, LookupError, TypeError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise SetupError(f"Cannot list the models at {client.base_url}: {reason}") from None


def _try(client: httpx.Client, scenario: Scenario, variant: Json) -> tuple[list[str], str]:
    try:
        response = client.post("/chat/completions", json={**scenario.request, **variant})
        if response.status_code != 200:
            return [f"HTTP {response.status_code} {response.text[:160]!r}"], "-"
        reply = observe(response.text, streamed=variant["stream"])
    except (httpx.HTTPError, AttributeError, LookupError, TypeError, ValueError) as error:
        return [f"no readable reply: {error!r}"], "-"
    return broken_guarantees(scenario, reply), judgement(scenario, reply)
