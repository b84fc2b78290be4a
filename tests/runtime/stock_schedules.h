// The pipelines that Halide's own autoschedulers scheduled.
#pragma once
#include "matmul_anderson2021.h"
#include "matmul_li2018.h"
#include "matmul_mullapudi2016.h"
#include "softmax_anderson2021.h"
#include "softmax_li2018.h"
#include "softmax_mullapudi2016.h"

#include <array>

struct StockSchedule {
    const char *autoscheduler;
    decltype(&matmul_li2018) matmul;
    decltype(&softmax_li2018) softmax;
};

inline constexpr std::array<StockSchedule, 3> stock_schedules = {
    {{"Anderson2021", matmul_anderson2021, softmax_anderson2021},
     {"Mullapudi2016", matmul_mullapudi2016, softmax_mullapudi2016},
     {"Li2018", matmul_li2018, softmax_li2018}}};
