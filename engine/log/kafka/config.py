"""How to reach a Kafka cluster: its address, and the client settings in `--kafka-config`.

That file is Java `.properties`, JSON or TOML. A key may have Java's name, librdkafka's or
kafka-python's. No message quotes a value, because any of them could be a password.
"""

import json
import re
import ssl
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from replay_engine.errors import InputError, UsageError
from replay_engine.settings import Settings
from replay_engine.textfiles import read_text

_SCHEME = "kafka://"
_SERVER = re.compile(r"([\w.-]+|\[[0-9A-Fa-f:.]+\])(?::([0-9]{1,5}))?")
_PROTOCOLS = ("PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL")
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")

_NUMBERS = {
    "bootstrap_timeout_ms",
    "connections_max_idle_ms",
    "fetch_max_bytes",
    "heartbeat_interval_ms",
    "linger_ms",
    "max_partition_fetch_bytes",
    "max_poll_interval_ms",
    "max_poll_records",
    "metadata_max_age_ms",
    "reconnect_backoff_max_ms",
    "reconnect_backoff_ms",
    "request_timeout_ms",
    "retry_backoff_ms",
    "session_timeout_ms",
}
_TEXTS = {"client_dns_lookup", "client_id", "client_rack", "compression_type"}
_SECURITY = {
    "sasl_jaas_config",
    "security_protocol",
    "ssl_check_hostname",
    "ssl_endpoint_identification_algorithm",
    "ssl_truststore_certificates",
}
# Java's and librdkafka's names for a security key, and the name that is used here.
_ALIASES = {
    "sasl_mechanisms": "sasl_mechanism",
    "sasl_password": "sasl_plain_password",
    "sasl_username": "sasl_plain_username",
    "schema_registry_basic_auth_user_info": "basic_auth_user_info",
    "ssl_ca_location": "ssl_cafile",
    "ssl_certificate_location": "ssl_certfile",
    "ssl_key_location": "ssl_keyfile",
    "ssl_key_password": "ssl_password",
    "ssl_keystore_location": "ssl_certfile",
    "ssl_truststore_location": "ssl_cafile",
}
# Common in a file shared with other clients. Here a flag sets each, or a guarantee depends on it.
_IGNORED = {
    "acks",
    "auto_offset_reset",
    "basic_auth_credentials_source",
    "batch_size",
    "bootstrap_servers",
    "delivery_timeout_ms",
    "enable_auto_commit",
    "enable_idempotence",
    "group_id",
    "isolation_level",
    "key_deserializer",
    "key_serializer",
    "retries",
    "schema_registry_url",
    "ssl_enabled_protocols",
    "ssl_keystore_password",
    "ssl_keystore_type",
    "ssl_protocol",
    "ssl_truststore_password",
    "ssl_truststore_type",
    "value_deserializer",
    "value_serializer",
}
_KNOWN = {*_NUMBERS, *_TEXTS, *_SECURITY, *_IGNORED, *_ALIASES, *_ALIASES.values()}

_PROPERTY = re.compile(r"([\w.-]+)\s*[=:]\s*(.*)", re.DOTALL)
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:(["'])((?:\\.|(?!\2).)*)\2|([^\s;]+))""")
_ESCAPE = re.compile(r"\\(u[0-9A-Fa-f]{4}|.)")


@dataclass(frozen=True, slots=True)
class Destination:
    """A cluster, with the path of its client settings and the URL of its schema registry."""

    url: str
    """`kafka://HOST:PORT,...`, normalised so that the same servers give the same text."""
    kafka_config: str | None = None
    schema_registry: str | None = field(default=None, repr=False)

    @classmethod
    def of(cls, settings: Settings) -> Self:
        text = settings.log.removeprefix(_SCHEME).rstrip("/")
        if "@" in text:
            raise UsageError("A kafka:// URL takes no login. Put it in the --kafka-config file.")
        if not re.match(r"https?://[^/]", settings.schema_registry or "http://unset"):
            raise UsageError(
                "--schema-registry must be a URL that starts with http:// or https://."
            )
        servers = sorted({_server(part.strip()) for part in text.split(",")})
        return cls(_SCHEME + ",".join(servers), settings.kafka_config, settings.schema_registry)

    @property
    def servers(self) -> list[str]:
        return self.url.removeprefix(_SCHEME).split(",")


def without_login(url: str) -> str:
    """A registry's URL without its user and password, so that it may be stored and printed."""
    return re.sub(r"(?<=://).*@", "", url).rstrip("/")


def _server(text: str) -> str:
    match = _SERVER.fullmatch(text)
    if match is None or not 0 < (port := int(match[2] or 9092)) < 65536:
        raise UsageError(f"{text!r} is no broker address. Write kafka://HOST:PORT,HOST:PORT.")
    return f"{match[1].lower()}:{port}"


@dataclass(frozen=True, slots=True, repr=False)
class ClientConfig:
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for kafka-python's clients."""
    registry_login: str | None = None

    @property
    def tls(self) -> ssl.SSLContext | None:
        return self.options.get("ssl_context")

    @property
    def user(self) -> str | None:
        return self.options.get("sasl_plain_username")


def read_config(path: str | None) -> ClientConfig:
    """Reads a `--kafka-config` file. Raises `InputError`."""
    if path is None:
        return ClientConfig()
    text = read_text(path)
    try:
        return _build_config(dict(_flatten(_parse(text, Path(path).suffix))), Path(path).parent)
    except ValueError as error:
        raise InputError(f"The Kafka settings in {path} are wrong: {error}") from None


def _parse(text: str, suffix: str) -> Mapping[str, Any]:
    if text.lstrip().startswith("{"):
        return dict(json.loads(text))
    return tomllib.loads(text) if suffix == ".toml" else dict(_properties(text))


def _properties(text: str) -> Iterator[tuple[str, str]]:
    lines = enumerate((line.strip() for line in text.split("\n")), 1)
    for number, line in lines:
        if not line or line[0] in "#!":
            continue
        while (len(line) - len(line.rstrip("\\"))) % 2:
            line = line[:-1] + next(lines, (0, ""))[1]
        if not (match := _PROPERTY.fullmatch(line)):
            raise ValueError(f"line {number} is not of the form key=value.")
        yield match[1], _unescape(match[2])


def _unescape(text: str) -> str:
    def character(match: re.Match[str]) -> str:
        code = match[1]
        controls = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}
        return chr(int(code[1:], 16)) if len(code) > 1 else controls.get(code, code)

    return _ESCAPE.sub(character, text)


def _flatten(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in table.items():
        if isinstance(value, dict):  # TOML reads a dotted key as tables
            yield from _flatten(value, f"{prefix}{key}.")
            continue
        name = re.sub("[.-]", "_", prefix + key)
        if name not in _KNOWN:
            nearest = get_close_matches(name, _KNOWN, n=1, cutoff=0)[0]
            nearest = nearest if "_" in key else nearest.replace("_", ".")
            raise ValueError(f"there is no key {prefix + key!r}. Did you mean {nearest!r}?")
        if value is not None:
            yield _ALIASES.get(name, name), str(value)


def _build_config(values: Mapping[str, str], folder: Path) -> ClientConfig:
    options: dict[str, Any] = {name: values[name] for name in _TEXTS & values.keys()}
    if options.get("compression_type") == "none":
        options["compression_type"] = None
    for name in _NUMBERS & values.keys():
        if not values[name].isdecimal():
            raise ValueError(f"{name.replace('_', '.')} must be a whole number.")
        options[name] = int(values[name])
    protocol = _choice(
        "security.protocol", values.get("security_protocol", "PLAINTEXT"), _PROTOCOLS
    )
    if "security_protocol" not in values and any(n.startswith(("ssl", "sasl")) for n in values):
        raise ValueError("it has TLS or SASL keys but no security.protocol, such as SASL_SSL.")
    options["security_protocol"] = protocol
    if protocol.startswith("SASL"):
        options |= _login(values)
    if protocol.endswith("SSL"):
        options["ssl_context"] = _tls(values, folder)
    return ClientConfig(options, values.get("basic_auth_user_info"))


def _choice(key: str, value: str, choices: tuple[str, ...]) -> str:
    if value.upper() not in choices:
        raise ValueError(f"{key} must be one of {', '.join(choices)}.")
    return value.upper()


def _login(values: Mapping[str, str]) -> dict[str, str]:
    mechanism = _choice("sasl.mechanism", values.get("sasl_mechanism", ""), _MECHANISMS)
    jaas = {
        name: _unescape(quoted) if quote else bare
        for name, quote, quoted, bare in _JAAS_OPTION.findall(values.get("sasl_jaas_config", ""))
    }
    user = values.get("sasl_plain_username", jaas.get("username"))
    password = values.get("sasl_plain_password", jaas.get("password"))
    if not user or not password:
        raise ValueError("SASL needs sasl.jaas.config, or sasl.username and sasl.password.")
    return {
        "sasl_mechanism": mechanism,
        "sasl_plain_username": user,
        "sasl_plain_password": password,
    }


def _tls(values: Mapping[str, str], folder: Path) -> ssl.SSLContext:
    authority, certificate, key = (
        folder / Path(values[name]).expanduser() if values.get(name) else None
        for name in ("ssl_cafile", "ssl_certfile", "ssl_keyfile")
    )
    inline = values.get("ssl_truststore_certificates")
    if inline:  # Continued lines arrive joined, and OpenSSL wants each marker on its own.
        inline = re.sub(r"\s*(-----[A-Z ]+-----)\s*", r"\n\1\n", inline)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = (
        values.get("ssl_check_hostname", "true").lower() != "false"
        and values.get("ssl_endpoint_identification_algorithm", "https").lower() == "https"
    )
    loading = authority or "ssl.truststore.certificates"
    try:
        if authority or inline:
            context.load_verify_locations(authority, cadata=inline)
        else:
            context.load_default_certs()
        if certificate:
            loading = f"{certificate} and its key"
            # With no password at all, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(certificate, key, values.get("ssl_password", ""))
    except OSError as error:
        raise ValueError(
            f"cannot load {loading} ({error.strerror}). Certificates and keys must be PEM; "
            "`keytool -list -rfc -keystore FILE` prints a JKS or PKCS12 trust store as PEM."
        ) from None
    return context
