"""A client for the chat completions of an OpenAI-compatible server."""

import os
import re
from functools import partial
from math import inf

import requests

from infotune.clock import Clock
from infotune.errors import UsageError
from infotune.heartbeat import AbandonedError, call_until
from infotune.study.plan import Endpoint

KEY_VARIABLE = "INFOTUNE_LLM_KEY"
_SECONDS_BEFORE_RETRIES = (1, 2, 5, 15, 30, 60)
_LONGEST_WAIT = 120
_TIMEOUT_SECONDS = 120
_PLAIN = {"temperature": 0, "max_tokens": 32}
# A reasoning model refuses those, and its thoughts count towards its tokens.
_REASONING = {"max_completion_tokens": 4096}
_THOUGHT = re.compile(r"^.*</think>|<think>.*", re.DOTALL)  # the second was cut off
_HARMLESS = "Say yes."
# How long the first question may take under a time limit.
_SHARE_OF_TIME, _LEAST_SECONDS = 0.25, 15


class ChatError(Exception):
    """The server gave no answer. The text never holds the key."""


class _PassingError(ChatError):
    def __init__(self, text: str, seconds_to_wait: float = 0) -> None:
        super().__init__(text)
        self.seconds_to_wait = seconds_to_wait


class _RefusedError(ChatError):
    """The cause may be the key, the model's name or the prompt."""


class ChatClient:
    def __init__(self, endpoint: Endpoint, clock: Clock) -> None:
        self.endpoint, self._clock = endpoint, clock
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._options = _PLAIN

    def check(self, seconds_left: float = inf) -> None:
        """Ask one question that holds none of the user's data."""
        begun = self._clock.now()
        patience = max(_SHARE_OF_TIME * seconds_left, _LEAST_SECONDS)
        cure = f"Check --llm-url, --llm-model and {KEY_VARIABLE}."
        try:
            ask = partial(self._with_retries, _HARMLESS, retries=2)
            if not call_until(ask, lambda: self._clock.now() - begun > patience).strip():
                raise ChatError(f"{self.endpoint.url} gave an empty answer")
        except ChatError as error:
            raise UsageError(f"{error}. {cure}") from None
        except AbandonedError:
            problem = f"{self.endpoint.url} gave no answer in {patience:.0f} s"
            raise UsageError(f"{problem}, too slow for the time limit. {cure}") from None

    def ask(self, prompt: str) -> str:
        """The answer is empty where the server refuses this prompt alone, as a filter does."""
        try:
            return self._with_retries(prompt)
        except _RefusedError:
            self._with_retries(_HARMLESS)
            return ""

    def _with_retries(self, prompt: str, retries: int = len(_SECONDS_BEFORE_RETRIES)) -> str:
        for seconds in _SECONDS_BEFORE_RETRIES[:retries]:
            try:
                return self._request(prompt)
            except _PassingError as error:
                self._clock.sleep(min(max(seconds, error.seconds_to_wait), _LONGEST_WAIT))
        return self._request(prompt)

    def _request(self, prompt: str) -> str:
        url, options = self.endpoint.url, self._options
        body = {"model": self.endpoint.model, "messages": [{"role": "user", "content": prompt}]}
        try:
            response = requests.post(
                f"{url}/chat/completions",
                json=body | options,
                headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,  # the texts go only where the user said
            )
        except (requests.RequestException, UnicodeError) as error:  # whose text may quote the key
            raise _PassingError(f"{url} cannot be reached ({type(error).__name__})") from None
        status, quoted = response.status_code, " ".join(self._masked(response.text).split())[:200]
        problem = f"{url} answered with HTTP {status}: {quoted}"
        if status in (408, 429) or status >= 500:
            wait = response.headers.get("Retry-After", "")
            raise _PassingError(problem, int(wait) if wait.isdecimal() else 0)
        is_refused = status == 400 and any(name in response.text for name in _PLAIN)
        if status != 200 and not (is_refused and options is _PLAIN):
            raise _RefusedError(problem)
        try:
            choice = {} if is_refused else response.json()["choices"][0]
            content = "" if is_refused else choice["message"].get("content") or ""
            answer = self._masked(_THOUGHT.sub("", content))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ChatError(f"{url} answered with no chat completion: {quoted}") from None
        ran_out = not answer.strip() and choice.get("finish_reason") == "length"
        if options is _PLAIN and (is_refused or ran_out):
            self._options = _REASONING
            return self._request(prompt)
        return answer

    def _masked(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text
