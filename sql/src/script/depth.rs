//! Bounds how deep a plan can get. DataFusion recurses over it, and a stack overflow would end a whole worker.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{Expr, Query, Select, SetExpr, TableFactor, Visit, Visitor};
use datafusion::sql::sqlparser::parser::ParserError;

const MAX_NESTING: usize = 256;
const MAX_SOURCES: usize = 128;
/// Enough for those, and for dropping the longest chain that the parser can make. Only what is used takes memory.
pub const STACK_BYTES: usize = 128 << 20;

/// Of all of a script's statements together, since one may read another.
#[derive(Default)]
pub struct Depth {
    nesting: usize,
    sources: usize,
}

impl Depth {
    pub fn check(&mut self, query: &Query) -> Result<(), ParserError> {
        query.visit(self).break_value().map_or(Ok(()), |why| Err(ParserError::ParserError(why)))
    }

    fn count_source(&mut self) -> ControlFlow<String> {
        self.sources += 1;
        match self.sources > MAX_SOURCES {
            true => ControlFlow::Break(format!("the SQL has more than {MAX_SOURCES} queries and tables")),
            false => ControlFlow::Continue(()),
        }
    }
}

impl Visitor for Depth {
    type Break = String;

    fn pre_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.nesting += 1;
        match self.nesting > MAX_NESTING {
            true => ControlFlow::Break(format!(
                "an expression has more than {MAX_NESTING} operators in a row; use IN, or a join"
            )),
            false => ControlFlow::Continue(()),
        }
    }

    fn post_visit_expr(&mut self, _: &Expr) -> ControlFlow<String> {
        self.nesting -= 1;
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, _: &Select) -> ControlFlow<String> {
        self.count_source()
    }

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<String> {
        let mut body = &*query.body;
        while let SetExpr::SetOperation { left, .. } = body {
            self.count_source()?;
            body = left;
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, _: &TableFactor) -> ControlFlow<String> {
        self.count_source()
    }
}
