// What the library's files need around them to run inside a test: a session that is always on.
#pragma once

#include "sources/preload/library/clock.h"
#include "sources/preload/library/session.h"

static struct session test_session = {.state = SESSION_ON, .has_many_writers = true};
static struct control test_control;
static struct mailbox test_mailbox;
static uint64_t test_losses[LOSS_KINDS];

struct session *session = &test_session;
const struct control *control = &test_control;
struct mailbox *mailbox = &test_mailbox;
struct welcome settings;

bool session_resume(void)
{
	return true;
}

bool session_has_recorder(void)
{
	return !control->closed;
}

void session_leave(void)
{
	session->state = SESSION_OFF;
}

void session_count_loss(enum loss loss)
{
	test_losses[loss]++;
}
