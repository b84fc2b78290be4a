#include "backend/routes/contraction/contraction.h"

#include <numeric>

namespace sylvite::backend {

Names Contraction::output_axes() const {
    Names axes = m.names();
    axes.merge(n.names());
    for (const AxisList &dimension : batch) axes.merge(dimension.names());
    return axes;
}

Names Contraction::all_axes() const {
    Names axes = output_axes();
    axes.merge(k.names());
    for (size_t d = 0; d < batch.size(); d++) axes.insert(axis::index(d));
    return axes;
}

const ContractionOutput *Contraction::main_output() const {
    return outputs.at(0).cover == Cover::element ? outputs.data() : nullptr;
}

int Contraction::row_folds() const {
    return static_cast<int>(std::ranges::count(folds, Cover::row, &ProductFold::cover));
}

int Contraction::fold_columns() const {
    return std::max(block_columns, row_folds() > 0 ? abi::fold_run_columns : 0);
}

int Contraction::column_granule() const {
    int granule = std::max(block_columns, row_folds() > 0 ? 8 : 1);
    for (const Neighbour &neighbour : neighbours) granule = std::lcm(granule, neighbour.period);
    return granule;
}

void Contraction::define_batch(PointwisePrinter &printer, Arguments &arguments, const std::string &text) const {
    for (size_t d = 0; d < batch.size(); d++) {
        batch[d].define(printer, arguments, concat(text, ".at[", d, "]"), false);
        printer.define(variable(axis::index(d)), concat(text, ".at[", d, "]"));
    }
}

} // namespace sylvite::backend
