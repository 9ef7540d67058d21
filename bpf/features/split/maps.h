/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* No program reads this. It has each Service's last good split, so that one outlasts the agent. */
#pragma once

#include "lib/maps.h"

struct split_key {
	char service[320]; /* NAMESPACE/NAME */
};

struct split {
	char text[1200];
};

GROWING_MAP(fl_splits, fl_at_splits, HASH, ON_DEMAND, struct split_key, struct split, 16384);
