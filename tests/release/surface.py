"""Describes an interface as lists of facts, by subject. generate.py saves the release's; the tests take today's."""

import ast
import dataclasses
import enum
import functools
import inspect
import json
import pkgutil
import typing
from pathlib import Path

import msgspec

FIXTURES = Path(__file__).parent / "fixtures"
PROTOCOLS = ("Clock", "Cloud", "Scheduler", "Inbox", "Store")


@functools.cache
def fixture(name):
    return json.loads((FIXTURES / name).read_text())


def released(path):
    """What a released path leads to. It is a string because it must keep working wherever the module moves."""
    return pkgutil.resolve_name(path)


def lost(then, now):
    return [fact for fact in then if fact not in now]


def spell(value):
    """A default, in words that depend neither on where its type is defined nor on the fields that it gains."""
    if isinstance(value, enum.Enum):
        return repr(value.value)
    if isinstance(value, msgspec.Struct):
        usual = _defaults(type(value))
        given = [f"{k}={spell(v)}" for k, v in msgspec.structs.asdict(value).items() if k not in usual or usual[k] != v]
        return f"{type(value).__name__}({', '.join(given)})"
    if isinstance(value, float) and value.is_integer():
        return repr(int(value))
    if isinstance(value, Path):
        return repr(str(value))
    if value is None or isinstance(value, str | int | float | tuple | list | dict | set | frozenset):
        return repr(value)
    return "a function" if inspect.isroutine(value) else f"a {type(value).__name__}"


def _defaults(kind):
    if issubclass(kind, msgspec.Struct):
        fields, absent = msgspec.structs.fields(kind), msgspec.NODEFAULT
    else:
        fields, absent = dataclasses.fields(kind), dataclasses.MISSING
    plain = {field.name: field.default for field in fields if field.default is not absent}
    return plain | {field.name: field.default_factory() for field in fields if field.default_factory is not absent}


def has_fields(kind):
    return inspect.isclass(kind) and (issubclass(kind, msgspec.Struct) or dataclasses.is_dataclass(kind))


def call_facts(name, function):
    """Listing what is required makes a new required parameter a lost fact, and a new optional one no change."""
    try:
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    except ValueError:  # an exception with the built-in constructor
        return
    defaults, required = _defaults(function) if has_fields(function) else {}, []
    for position, each in enumerate(parameters):
        where = "" if each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) else f" at {position}"
        default = "" if each.default is each.empty else f" = {spell(defaults.get(each.name, each.default))}"
        yield f"{name}({each.name}{default}): {each.kind.description}{where}"
        if not default and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            required.append(each.name)
    yield f"{name}() requires {', '.join(sorted(required)) or 'nothing'}"


def public_names(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


def python_facts(thing, instance=None, *, members=True):
    """`instance` shows the attributes that a constructor sets."""
    if inspect.isroutine(thing):
        return list(call_facts("", thing))
    if not inspect.isclass(thing):
        return [f"is {spell(thing)}" if isinstance(thing, str) else "exists"]
    if issubclass(thing, enum.Enum):
        text = ["is a str"] if issubclass(thing, str) else []
        return [*text, *(f"{name} = {member.value!r}" for name, member in thing.__members__.items())]
    if issubclass(thing, Exception):
        return [f"is a {base.__name__}" for base in thing.__mro__[:-2]]
    facts = [] if getattr(thing, "_is_protocol", False) else list(call_facts("", thing))
    if inspect.isabstract(thing):
        facts.append(f"a subclass must write {', '.join(sorted(thing.__abstractmethods__))}")
    if issubclass(thing, msgspec.Struct) and thing.__struct_config__.frozen:
        facts.append("is frozen")
    names = {*public_names(thing), *public_names(instance), *annotated_names(thing)} if members else ()
    for name in sorted(names):
        member = inspect.getattr_static(thing, name, None)
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            facts += call_facts(f".{name}", getattr(thing, name))
            continue
        facts.append(f".{name}")
        if not has_fields(thing) and isinstance(member, str | int | float | tuple):
            facts.append(f".{name} = {spell(member)}")
    return facts


def annotated_names(kind):
    return {name for base in kind.__mro__ for name in inspect.get_annotations(base) if not name.startswith("_")}


def protocol_demands(protocol):
    """What an implementation must have, and the parameters that each method must accept."""
    demands = []
    for name in sorted({*public_names(protocol), *annotated_names(protocol)}):
        member = getattr(protocol, name, None)
        parameters = list(inspect.signature(member).parameters)[1:] if callable(member) else None
        demands.append(name if parameters is None else f"{name}({', '.join(parameters)})")
    return demands


def command_facts(command, name="clusterman"):
    facts, arguments, required = [], 0, []
    hints = typing.get_type_hints(command.callback) if command.callback else {}
    for each in command.params:
        if each.param_type_name == "argument":
            arguments += 1
            labels = [f"argument {arguments}"]
        else:
            labels = [*each.opts, *each.secondary_opts]
        values = "any number of values" if each.nargs < 0 else f"{each.nargs} value(s)"
        required += [labels[0]] if each.required else []
        for label in labels:
            facts.append(f"{label} is a switch" if getattr(each, "is_flag", False) else f"{label} takes {values}")
            facts += [f"{label} is {labels[0]}"] if label in each.opts[1:] else []
            facts += [f"{label} undoes {labels[0]}"] if label in each.secondary_opts else []
        facts += [] if each.required else [f"{labels[0]} defaults to {spell(each.default)}"]
        if each.multiple and len(each.default or ()) == 1:  # as it did before it could be repeated
            facts.append(f"{labels[0]} defaults to {spell(each.default[0])}")
        facts += [f"{labels[0]} repeats"] if each.multiple else []
        facts += [f"{labels[0]} reads ${each.envvar}"] if each.envvar else []
        facts += [f"{labels[0]} accepts {what}" for what in _accepted(hints.get(each.name))]
    facts += [f"{flag} gives help" for flag in command.context_settings.get("help_option_names", ())]
    found = {name: [*facts, f"requires {', '.join(sorted(required)) or 'nothing'}"]}
    for word, subcommand in getattr(command, "commands", {}).items():
        found |= command_facts(subcommand, f"{name} {word}")
    return found


def _accepted(hint):
    if isinstance(hint, enum.EnumType):
        return [repr(member.value) for member in hint]
    if isinstance(hint, str):  # of a Literal
        return [repr(hint)]
    if hint in (str, int, float, Path):
        return [f"any {hint.__name__}"]
    return list(dict.fromkeys(what for inner in typing.get_args(hint) for what in _accepted(inner)))


def schema_facts(schema):
    """Every key of a JSON Schema by its dotted path, whatever its definitions are called."""

    def walk(rule, path):
        if "$ref" in rule:
            yield from walk(schema["$defs"][rule["$ref"].rpartition("/")[2]], path)
        for option in rule.get("anyOf", ()):
            yield from walk(option, path)
        if "type" in rule:
            yield f"{path or '.'}: {rule['type']}"
        if "default" in rule:
            yield f"{path} defaults to {spell(rule['default'])}"
        for value in [*rule.get("enum", ()), *([rule["const"]] if "const" in rule else ())]:
            yield f"{path} may be {value!r}"
        if "properties" in rule:
            yield f"{path or '.'} requires {', '.join(sorted(rule.get('required', ()))) or 'nothing'}"
        for key, inner in rule.get("properties", {}).items():
            yield from walk(inner, f"{path}.{key}")
        for keyword, step in (("items", "[]"), ("additionalProperties", ".*")):
            if isinstance(rule.get(keyword), dict):
                yield from walk(rule[keyword], path + step)

    return list(dict.fromkeys(walk(schema, "")))


def json_facts(documents):
    """The path and type of every value. A null says only that its field is there."""

    def walk(value, path):
        if isinstance(value, dict):
            for key, inner in value.items():
                yield from walk(inner, f"{path}.{key}")
        elif isinstance(value, list):
            for inner in value:
                yield from walk(inner, f"{path}[]")
        kinds = {dict: "object", list: "array", str: "string", bool: "boolean", int: "number", float: "number"}
        yield path or "."
        if value is not None:
            yield f"{path or '.'}: {kinds[type(value)]}"

    return sorted({fact for document in documents for fact in walk(document, "")})


def package_nodes():
    for file in sorted(Path(released("clusterman").__file__).parent.rglob("*.py")):
        yield from ast.walk(ast.parse(file.read_text()))


def strings_in(nodes):
    return {node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def differences(then, now, path="", *, ignoring=()):
    """Where `now` lacks or contradicts something in `then`. It may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        return [
            difference
            for key in then
            if key not in ignoring
            for difference in differences(then[key], now.get(key, "missing"), f"{path}.{key}", ignoring=ignoring)
        ]
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return [
            difference
            for index, pair in enumerate(zip(then, now, strict=True))
            for difference in differences(*pair, f"{path}[{index}]", ignoring=ignoring)
        ]
    return [] if then == now else [f"{path} was {then!r}, and is {now!r}"]
