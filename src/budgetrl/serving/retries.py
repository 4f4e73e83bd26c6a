"""Makes a call once, however often it is sent. Its reply is written with its event, under its id.

What is kept must outlast `erase`, and so may hold nothing of a customer's. A refusal can quote a key or a
feature, so each reply is masked with a hash of its own request, which only a retry brings again. An id that
contains its episode's key is kept as a hash too.
"""

import hashlib
import json
from binascii import hexlify, unhexlify
from collections.abc import Callable

import msgspec
from pydantic_core import to_json

from budgetrl.serving.failures import Answer, failure
from budgetrl.serving.messages import CallBody
from budgetrl.storage.archive import Json
from budgetrl.storage.journal_tables import Writer

_DIGEST = 8  # bytes
_FIELDS_OF_VERSION_2 = (  # in their order
    "id episode call state mask reward cost next_state terminated truncated next_mask "
    "budget episodes cost_limit period_budget until steps"
)


def names_of(request: CallBody) -> tuple[str, str]:
    """Under which its reply may be kept."""
    return request.id, hashlib.blake2b(request.id.encode(), digest_size=16).hexdigest()


def answer_once(journal: Writer, request: CallBody, make: Callable[[], Answer]) -> tuple[Answer, bool]:
    """Also returns whether it was a retry.

    A refusal is kept too. Made again after the rest of its batch, the call could succeed.
    """
    fields = request.model_dump(exclude_defaults=True) | {"call": request.call}
    stream = hashlib.shake_256(msgspec.json.encode(fields, order="sorted"))
    digest = stream.digest(_DIGEST)
    _, hashed_id = names_of(request)

    def masked(body: bytes) -> bytes:
        """Applied twice, it gives the body back."""
        mask = stream.digest(_DIGEST + len(body))[_DIGEST:]
        return (int.from_bytes(body) ^ int.from_bytes(mask)).to_bytes(len(body))

    match journal.earlier_request(request.id) or journal.earlier_request(hashed_id):
        case None:
            # Other ids stay as they are, since those that grow with time are far quicker to index.
            is_plain = request.id.isprintable() and not _contains(request.id, fields.get("episode"))
            name = request.id if is_plain else hashed_id
            answer = make()
            journal.add_request(
                name, digest, answer.status, b'{"masked":"%b"}' % hexlify(masked(answer.body))
            )
            return answer, False
        case earlier, status, reply if earlier == digest:
            return Answer(status, masked(unhexlify(json.loads(reply)["masked"]))), True
        case earlier, status, reply if earlier == _digest_of_version_2(request):
            return Answer(status, reply), True
    return failure("invalid", f"the id {request.id!r} was used for another call: give each a new id"), False


def _contains(text: str, key: Json) -> bool:
    """The key is as JSON. Any of its parts counts."""
    if isinstance(key, list | dict):
        return any(_contains(text, part) for part in (key.values() if isinstance(key, dict) else key))
    return key is not None and str(key) in text


def _digest_of_version_2(request: CallBody) -> bytes:
    """It covered the fields that there were, given or not. Any later one must be left out."""
    given = request.model_dump()
    fields = {name: given.pop(name) for name in _FIELDS_OF_VERSION_2.split() if name in given}
    fields |= {name: value for name, value in given.items() if value is not None}
    ordered = {k: dict(sorted(v.items())) if isinstance(v, dict) else v for k, v in fields.items()}
    return hashlib.blake2b(to_json(ordered), digest_size=_DIGEST).digest()
