//! Which window a time belongs to. Times are nanoseconds since 1970, and a window leaves out its end.

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    Tumbling {
        size: i64,
    },
    Hopping {
        slide: i64,
        size: i64,
    },
    /// A key's window lasts until it has had no row for `gap`.
    Session {
        gap: i64,
    },
    /// A key's first row opens a window, and its first row after that the next.
    Stagger {
        size: i64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Window {
    pub shape: Shape,
    pub on_arrival: bool,
}

pub type Span = (i64, i64);

impl Shape {
    /// How many windows each row is in.
    pub fn overlap(self) -> i64 {
        if let Self::Hopping { slide, size } = self { size / slide } else { 1 }
    }

    /// The row's `number`-th window, the earliest first. A session or a stagger window is the one
    /// that the row would have alone.
    pub fn span(self, time: i64, number: i64) -> Span {
        let floor = |step: i64| time.saturating_sub(time.rem_euclid(step));
        let (start, size) = match self {
            Self::Tumbling { size } => (floor(size), size),
            Self::Hopping { slide, size } => (floor(slide).saturating_sub(size - (number + 1) * slide), size),
            Self::Session { gap: size } | Self::Stagger { size } => (time, size),
        };
        (start, start.saturating_add(size))
    }

    /// Whether the row could have changed a window that was closed at that watermark.
    pub fn is_late(self, time: i64, watermark: i64) -> bool {
        if self.depends_on_rows() { time < watermark } else { self.span(time, 0).1 <= watermark }
    }

    pub fn depends_on_rows(self) -> bool {
        matches!(self, Self::Session { .. } | Self::Stagger { .. })
    }

    /// Gives the spans of one key that make one window the same span. They are in order of start.
    pub fn merge(self, spans: &mut [Span], watermark: i64) {
        let mut rest = spans;
        while let Some(&(start, mut end)) = rest.first() {
            let joins = |(next_start, next_end): &&Span| match self {
                Self::Session { .. } if *next_start < end => {
                    end = end.max(*next_end);
                    true
                }
                // A row before the watermark cannot come any more, so this is where the window opens.
                _ => *next_start < end && start < watermark,
            };
            let count = 1 + rest[1..].iter().take_while(joins).count();
            let (window, later) = rest.split_at_mut(count);
            window.fill((start, end));
            rest = later;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_is_in_exactly_the_fixed_windows_that_cover_it() {
        let shape = Shape::Hopping { slide: 10, size: 30 };
        for time in -25..25 {
            let spans: Vec<_> = (0..shape.overlap()).map(|number| shape.span(time, number)).collect();
            let covering: Vec<_> =
                (-10..10).map(|at| (at * 10, at * 10 + 30)).filter(|it| (it.0..it.1).contains(&time)).collect();
            assert_eq!(spans, covering);
            assert_eq!(Shape::Tumbling { size: 10 }.span(time, 0), (spans[2].0, spans[2].0 + 10));
        }
    }

    #[test]
    fn merging_as_rows_come_out_of_order_gives_what_merging_them_all_at_once_does() {
        let mut random = fastrand::Rng::with_seed(4);
        for shape in [Shape::Session { gap: 5 }, Shape::Stagger { size: 7 }].repeat(200) {
            let (mut stepwise, mut at_once, mut watermark) = (Vec::new(), Vec::new(), 0);
            for _ in 0..30 {
                let span = shape.span(watermark + random.i64(0..20), 0);
                at_once.push(span);
                stepwise.push(span);
                watermark += random.i64(0..8);
                stepwise.sort_unstable();
                shape.merge(&mut stepwise, watermark);
            }
            for spans in [&mut stepwise, &mut at_once] {
                spans.sort_unstable();
                shape.merge(spans, i64::MAX);
            }
            assert_eq!(stepwise, at_once, "{shape:?}");
        }
    }
}
