#include "runtime/contraction/pieces.h"

#include <algorithm>

namespace sylvite::runtime {

Piece Piece::whole(const abi::ContractionRequest &request) {
    return {{}, {request.m, request.n, request.batch[0], request.batch[1], request.batch[2]}};
}

bool Piece::advance(const Piece &largest, const Piece &all, Axis fastest) {
    for (size_t place = 0; place < axes; place++) {
        const size_t axis = place < batch ? place ^ fastest : place;
        first[axis] += extent[axis];
        const bool wraps = first[axis] == all.extent[axis];
        if (wraps) first[axis] = 0;
        extent[axis] = std::min(largest.extent[axis], all.extent[axis] - first[axis]);
        if (!wraps) return true;
    }
    return false;
}

double ScratchNeed::bytes_for(const Piece &piece) const {
    auto bytes = static_cast<double>(unit_bytes);
    for (size_t axis = 0; axis < Piece::axes; axis++)
        if (grows_along[axis]) bytes *= static_cast<double>(piece.extent[axis]);
    return bytes;
}

bool ScratchNeed::is_shared_by(const Piece &a, const Piece &b) const {
    for (size_t axis = 0; axis < Piece::axes; axis++)
        if (grows_along[axis] && a.first[axis] != b.first[axis]) return false;
    return true;
}

Piece first_piece(const Piece &all, std::initializer_list<ScratchNeed> needs, long long least_m, long long least_n,
                  long long most_bytes) {
    const std::array<long long, Piece::axes> steps = {least_m, least_n, 1, 1, 1};
    Piece piece = all;
    // Batches are cut first, since that leaves every tile as it was.
    for (size_t axis = Piece::axes; axis-- > 0;) {
        for (const ScratchNeed &need : needs) {
            const double bytes = need.bytes_for(piece);
            if (!need.grows_along[axis] || bytes <= static_cast<double>(most_bytes)) continue;
            long long &extent = piece.extent[axis];
            const auto fitting =
                static_cast<long long>(static_cast<double>(extent) * static_cast<double>(most_bytes) / bytes);
            extent = std::min(extent, std::max(fitting / steps[axis], 1LL) * steps[axis]);
        }
    }
    return piece;
}

} // namespace sylvite::runtime
