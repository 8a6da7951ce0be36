// Makes Warp's scalar code give the same bits as elementary.h. Both call the C library, so there is nothing to do.
#pragma once

#include "elementary.h"
