#pragma once

#include <libnftnl/expr.h>

#include "nft_messages.h"

namespace fairlead {

NftObject<nftnl_expr> toNftExpression(Napi::Value value);

}  // namespace fairlead
