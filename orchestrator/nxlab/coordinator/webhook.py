"""Sends the outbox to the lab's webhook."""

import html
import logging
import time

import httpx
import sqlalchemy as sa

from nxlab.coordinator.lab import Lab
from nxlab.documents import SCHEMA_VERSION
from nxlab.documents.convert import iso
from nxlab.settings import WebhookSettings
from nxlab.store.tables import Row, notices

_log = logging.getLogger(__name__)
_TIMEOUT_S = 10
_MAX_TRIES = 17  # with doubling waits, about a day and a half


def deliver(lab: Lab) -> None:
    with lab.database.read() as connection:
        due = connection.execute(
            sa.select(notices).where(notices.c.due_at <= time.time()).order_by(notices.c.id)
        ).all()
    for notice in due:
        this = notices.update().where(notices.c.id == notice.id)
        tries = notice.tries + 1
        retry_at = time.time() + _TIMEOUT_S * (tries > 1) + 2**tries if tries < _MAX_TRIES else None
        with lab.database.write() as connection:
            claimed = connection.execute(
                this.where(notices.c.tries == notice.tries).values(tries=tries, due_at=retry_at)
            )
        if claimed.rowcount and _send(lab.settings.webhook, notice):
            with lab.database.write() as connection:
                connection.execute(this.values(due_at=None))


def _send(webhook: WebhookSettings | None, notice: Row) -> bool:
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
    except httpx.HTTPError as error:
        # Only the type, as the text holds the URL, which is a secret.
        _log.warning("The webhook did not take notice %s (%s)", notice.id, type(error).__name__)
        return False
    return True
