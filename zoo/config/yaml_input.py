"""Reading and writing YAML 1.2, in which `1e-4` is a number."""

import io
import re
from collections import Counter
from itertools import chain, islice
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import CollectionNode, MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError

from zoo.errors import InputError

MAX_BYTES = 1_000_000
MAX_DEPTH = 32
MAX_VALUES = 100_000  # values count again for each alias
TEXT_KEYS = ("title", "description", "baseline")  # their values are strings, whatever their form
# YAML would read 1,000 or 0,5 as a string, [1,024] as two numbers, and 100.000 as a hundred.
AMBIGUOUS_NUMBER = re.compile(r"[-+]?\d[\d.]*(,[\d.]+)+|[1-9]\d{0,2}\.000|\[[^'\"]*\d,0\d.*")
# Stored study files may use the booleans of YAML 1.1. As strings, they would all count as true.
BOOLEAN_WORDS = ("yes", "no", "on", "off")


def _check_number(key: str, text: str) -> None:
    if AMBIGUOUS_NUMBER.fullmatch(text):
        raise InputError(
            f"{key}: {text} is ambiguous; write numbers as 1000, 1_000 or 0.01, and lists as [1, 2]"
        )


def _resolve_value(key: str, node: Node) -> None:
    """Check the unquoted value of `key`, and correct the type that YAML has inferred for it."""
    if isinstance(node, CollectionNode):
        if node.flow_style and all(isinstance(item, ScalarNode) for item in node.value):
            _check_number(key, f"[{','.join(item.value for item in node.value)}]")
    elif not isinstance(node, ScalarNode) or node.style or not node.value:
        return
    elif key in TEXT_KEYS and node.value != "null":
        node.tag = "tag:yaml.org,2002:str"
    elif node.value.lower() in BOOLEAN_WORDS:
        node.tag = "tag:yaml.org,2002:bool"
    else:
        _check_number(key, node.value)


class _Constructor(SafeConstructor):
    def construct_mapping(self, node: MappingNode, deep: bool = False) -> Any:
        for key, value in node.value if isinstance(node, MappingNode) else ():
            _resolve_value(str(key.value), value)
        mapping = super().construct_mapping(node, deep)
        # Beside a merge key (`<<`), ruamel.yaml does not reject a duplicate key.
        own_pairs = node.value[len(node.merge or ()) :]
        for key, count in Counter(str(key.value) for key, _ in own_pairs).items():
            if count > 1:
                raise InputError(f'line {node.start_mark.line + 1}: found duplicate key "{key}"')
        return mapping


# ruamel.yaml keeps these types of YAML 1.1, which the JSON of stored settings could not hold.
for _tag in "timestamp", "value":
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", SafeConstructor.construct_yaml_str)


def load(content: str | bytes) -> Any:
    """Parse a document. Bytes are UTF-8, or UTF-16 with its byte-order mark."""
    if len(content) > MAX_BYTES:
        raise InputError(f"it is larger than {MAX_BYTES:,} bytes")
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    try:
        document = yaml.load(content)
    except ReaderError as error:
        raise InputError(f"it is not UTF-8 text at byte {error.position}; save it so") from None
    except MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        raise InputError(f"line {error.problem_mark.line + 1}: {cause}") from None
    except RecursionError:
        raise InputError(f"it is nested more than {MAX_DEPTH} deep") from None
    except (LookupError, TypeError, ValueError) as error:  # such as a value that its tag rejects
        raise InputError(str(error)) from None
    _check_size(document)
    return document


def _check_size(document: object) -> None:
    """Raise if `document` is too large or too deep once its aliases are expanded."""
    values = [document]
    remaining_count = MAX_VALUES
    for _ in range(MAX_DEPTH):
        children = chain.from_iterable(
            value.values() if isinstance(value, dict) else value
            for value in values
            if isinstance(value, dict | list)
        )
        values = list(islice(children, remaining_count))
        remaining_count -= len(values)
        if not remaining_count:
            raise InputError(f"it has more than {MAX_VALUES:,} values, counting aliases")
    if values:
        raise InputError(f"it is nested more than {MAX_DEPTH} deep")


def load_value(key: str, text: str) -> Any:
    """Parse the value of `key=text`. The shell has removed its quotes, so # starts no comment."""
    if key in TEXT_KEYS or ("#" in text and not text.startswith(("[", "{", "'", '"'))):
        return text
    if text.lower() in BOOLEAN_WORDS:
        return text.lower() in ("yes", "on")
    _check_number(key, text)
    return load(text)


def dump(content: object) -> str:
    """Serialize `content` to YAML that `load` parses back to equal content, in the same order."""
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.sort_base_mapping_type_on_output = False
    stream = io.StringIO()
    yaml.dump(content, stream)
    return stream.getvalue()
