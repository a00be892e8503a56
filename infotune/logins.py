"""Keep the secret parts of a URI apart from those that may be shown or recorded."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import quote, unquote

_URI = re.compile(r"([A-Za-z][\w+.-]*)://(.*)", re.DOTALL)
_HOST = re.compile(r"([^:]*|\[.*\])(:\d*)?")
_OF_FILES = ("file", "sqlite")
_OF_DATABASES = ("postgresql", "mysql", "mssql")
# The options of databases and buckets that are known to hold no secret.
_PUBLIC_OPTIONS = re.compile(
    r"(host|port|user|dbname|service|passfile|options|driver|charset|application_name|encrypt"
    r"|connect_timeout|target_session_attrs|unix_socket|trustservercertificate|trusted_connection"
    r"|ssl_?(mode|ca|cert|rootcert|key|verify_\w+)|region|location|scheme|endpoint_override"
    r"|allow_\w+|tls_\w+|smart_defaults|project_id|retry_limit_seconds)=((?!%40)[^@])*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Uri:
    """Prints as its public form. Only `whole` has the login and the options that may be secret."""

    scheme: str
    place: str  # the host and the path
    user: str = field(default="", repr=False)
    password: str | None = field(default=None, repr=False)
    options: tuple[str, ...] = ()
    secret_options: tuple[str, ...] = field(default=(), repr=False)
    is_ambiguous: bool = False  # its last @ may end a login, or be part of the path or the query

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read a URI, also one whose password has @ or / unescaped. A path gives None."""
        if not (found := _URI.fullmatch(text)):
            return None
        scheme, rest = found.groups()
        if scheme in _OF_FILES:
            return cls(scheme, rest)
        authority = re.split("[/?#]", rest)[0]
        is_ambiguous, end = False, len(authority)
        if "@" in rest[end:] and not _is_plainly_a_host(scheme, authority):
            is_ambiguous, end = bool(_HOST.fullmatch(authority.rpartition("@")[2])), len(rest)
        login = rest[: max(0, rest.rfind("@", 0, end))]
        place, _, query = rest.removeprefix(f"{login}@").partition("?")
        place, _, fragment = place.partition("#")
        user, colon, password = login.partition(":")
        options = [*filter(None, [*query.split("&"), fragment])]
        return cls(
            scheme,
            place,
            unquote(user),
            unquote(password) if colon else None,
            tuple(each for each in options if _PUBLIC_OPTIONS.fullmatch(each)),
            tuple(each for each in options if not _PUBLIC_OPTIONS.fullmatch(each)),
            is_ambiguous,
        )

    @property
    def is_database(self) -> bool:
        return self.scheme.partition("+")[0] in _OF_DATABASES

    @property
    def secrets(self) -> list[str]:
        """The texts to hide. A server's user may be a token, while a database's is only a name."""
        user = "" if self._user_is_public and not self.is_ambiguous else self.user
        values = [each.partition("=")[2] or each for each in self.secret_options]
        return [*filter(None, [user, self.password, *values, *map(unquote, values)])]

    @property
    def whole(self) -> str:
        login = quote(self.user, safe="")
        login += "" if self.password is None else f":{quote(self.password, safe='')}"
        return self._joined(login, (*self.options, *self.secret_options))

    def __str__(self) -> str:
        if self.is_ambiguous:
            return f"{self.scheme}://***"
        return self._joined(quote(self.user, safe="") * self._user_is_public, self.options)

    def hidden_in(self, text: str) -> str:
        """Remove the secrets from a library's message."""
        forms = {form for each in self.secrets for form in (each, quote(each, safe=""))}
        text = text.replace(self.whole, str(self))
        for form in sorted(forms, key=len, reverse=True):
            text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", "***", text)
        return text

    @property
    def _user_is_public(self) -> bool:
        return self.is_database or (self.user, self.password) == ("anonymous", None)

    def _joined(self, login: str, options: tuple[str, ...]) -> str:
        query = "?" * bool(options) + "&".join(options)
        return f"{self.scheme}://{login}{'@' * bool(login)}{self.place}{query}"


def public_form(word: str) -> str:
    """Remove the secrets from any URI that ends this word, as in `--flag=URI`."""
    if (found := _URI.search(word)) is None or (uri := Uri.parse(found[0])) is None:
        return word
    return word[: found.start()] + str(uri) if uri.secrets else word


def without_secrets(text: str, words: Iterable[str]) -> str:
    """Replace each of a command's words that a message quotes by its public form."""
    for word in words:
        if found := _URI.search(word):
            text = text.replace(found[0], public_form(found[0]))
    return text


def _is_plainly_a_host(scheme: str, authority: str) -> bool:
    """Return whether what precedes the first slash cannot be the start of a login."""
    if scheme in ("s3", "gs", "gcs"):
        return not re.search("[:@]", authority)
    return bool(re.fullmatch(r"(localhost|[\w-]+(\.[\w-]+)+)(:\d+)?", authority))
