#include "backend/routes/rows/stepped_values.h"

#include "backend/printing/scalar.h"
#include "backend/routes/rows/layout.h"

namespace sylvite::backend {
namespace {

bool steps_inside_vectors(const Expr &e, int vector_size) {
    const int64_t step = column_divisor(e);
    return step > vector_size && step % vector_size != 0;
}

/// Only a load makes it worth the choice. One that some calls lack, or that waits for a total, can't be made early.
bool is_stepped(const RowChain &chain, const Expr &e, const Expr &quotient) {
    return has_access(e) && uses(e, {axis::column}) && !uses(graph_substitute(quotient, 0, e), {axis::column}) &&
           !uses_totals(chain, e) && is_always_loaded(chain, e);
}

/// The compiler would otherwise choose between the operands, and repeat the last operations for each element.
std::string print_whole(Code &code, PointwisePrinter &printer, const Expr &e) {
    const std::string text = printer.value(e);
    std::string name = code.fresh("stepped");
    code.line(type_name(e.type()), " ", name, " = ", text, ";");
    if (e.type() == Float(32)) code.line(R"(asm("" : "+f"()", name, "));");
    return name;
}

} // namespace

void print_stepped_values(Code &code, PointwisePrinter &printer, const RowChain &chain, int vector_size,
                          const Expr &values) {
    for (const Expr &quotient :
         find_outermost(values, [&](const Expr &e) { return steps_inside_vectors(e, vector_size); })) {
        const std::string step = concat(quotient.as<Div>()->b, "u");
        const Expr first = variable(code.fresh("rows.first_step")), last = variable(code.fresh("rows.last_step"));
        printer.define(first, concat("int(chunk.u_at(v, 0) / ", step, ")"));
        printer.define(last, concat("int(chunk.u_at(v, size - 1) / ", step, ")"));
        const std::string is_before_step =
            concat("i == 0 || (i < size - 1 && i < ", step, " - chunk.u_at(v, 0) % ", step, ")");
        for (const Expr &part : find_outermost(values, [&](const Expr &e) { return is_stepped(chain, e, quotient); })) {
            const std::string at_first = print_whole(code, printer, graph_substitute(quotient, first, part)),
                              at_last = print_whole(code, printer, graph_substitute(quotient, last, part));
            printer.define_varying(part, concat("(", is_before_step, " ? ", at_first, " : ", at_last, ")"));
        }
    }
}

} // namespace sylvite::backend
