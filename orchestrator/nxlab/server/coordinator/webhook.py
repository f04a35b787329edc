"""Sends the outbox to the lab's webhook."""

import html
import logging
import time

import httpx

from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso
from nxlab.settings import WebhookSettings
from nxlab.store import notices
from nxlab.store.database import Database
from nxlab.store.records import NoticeRecord

_log = logging.getLogger(__name__)
_TIMEOUT_S = 10
_MAX_TRIES = 17  # with doubling waits, about a day and a half


def deliver(database: Database, webhook: WebhookSettings | None) -> None:
    with database.read() as connection:
        due = notices.due(connection, time.time())
    # Slack takes one message a second, and the worker waits that long between calls.
    for notice in due[:1] if webhook and webhook.format == "slack" else due:
        tries = notice.tries + 1
        retry_at = time.time() + _TIMEOUT_S * (tries > 1) + 2**tries if tries < _MAX_TRIES else None
        with database.write() as connection:
            claimed = notices.claim(connection, notice, retry_at)
        if claimed and _send(webhook, notice):
            with database.write() as connection:
                notices.mark_sent(connection, notice.id)


def _send(webhook: WebhookSettings | None, notice: NoticeRecord) -> bool:
    _log.info("%s: %s", notice.event, notice.text)
    if webhook is None:
        return True
    if webhook.format == "slack":
        # Escaped, so that a name cannot become a link or a mention.
        body = {"text": html.escape(notice.text, quote=False), "mrkdwn": False}
    else:
        head = {
            "schema_version": SCHEMA_VERSION,
            "id": notice.id,
            "event": notice.event,
            "at": iso(notice.created_at),
        }
        body = {**notice.details, **head, "text": notice.text}
    try:
        httpx.post(webhook.url, json=body, timeout=_TIMEOUT_S).raise_for_status()
    except (httpx.HTTPError, ValueError) as error:  # the latter for an unknown kind of proxy
        # Only the type, as the text holds the URL, which is a secret.
        _log.warning("The webhook did not take notice %s (%s)", notice.id, type(error).__name__)
        return False
    return True
