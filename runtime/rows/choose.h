// Picks how threads lie over the rows. The choice is a pure function of the table, the problem and the device.
#pragma once
#include "abi/requests.h"
#include "runtime/arithmetic.h"
#include "runtime/call.h"

namespace sylvite::runtime {

struct RowProblem {
    long long columns = 0, rows = 0;
    long long inner_rows = 0; // The first row dimension.
    abi::Alignment alignment = abi::Alignment::any;
    bool has_ends = false;   // Some rows start or end off a vector's alignment.
    bool is_strided = false; // It is contiguous across rows, and not along them.
    long long conditions = 1;
};

RowProblem describe_rows(const abi::RowRequest &request, const abi::RowTraits &traits);

struct RowPlan {
    const abi::KernelRecord *kernel = nullptr;
    int threads = 0; // Of one block, on one row.
    long long splits = 1, split_columns = 0;
    int rows_per_block = 1;
    long long groups = 0; // Of rows, each with `splits` blocks.
};

/// Honours the call's forced variant, and reports the choice to it.
RowPlan choose_row_plan(Call &call, const abi::KernelTable &table, const RowProblem &problem);

} // namespace sylvite::runtime
