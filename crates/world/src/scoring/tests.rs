//! A node is written as its claims: `a:x@0.95 b:y` means that a backs x at 0.95, and b backs y at
//! the default confidence. Candidates are in the order of their first mention.

use indexmap::IndexMap;

use super::counts::{MAX_ANSWERS, MAX_TRUTHS};
use super::*;

const THRESHOLD: f64 = 0.85;

struct Node(IndexMap<Digest, Supporters>);

impl Node {
    fn new(claims: &str) -> Self {
        let mut values = IndexMap::<_, Supporters>::new();
        for claim in claims.split_whitespace() {
            let (claim, confidence) = claim.split_once('@').unwrap_or((claim, "0.8"));
            let (agent, value) = claim.split_once(':').unwrap();
            let supporters = values.entry(Digest::of(value.as_bytes())).or_default();
            supporters
                .insert(agent.parse().unwrap(), Confidence::clamped(confidence.parse().unwrap()));
        }
        Self(values)
    }

    fn candidates(&self) -> Vec<Candidate<'_>> {
        let candidate = |(&value, supporters)| Candidate {
            value,
            supporters,
            impact: 0.5,
            grounding: 0.5,
            rework: 0,
        };
        self.0.iter().map(candidate).collect()
    }
}

/// A record taught by `nodes` nodes, whose claims `claims` gives by number.
fn taught(nodes: usize, ruled: Option<usize>, claims: impl Fn(usize) -> String) -> TrackRecord {
    let mut record = TrackRecord::default();
    for number in 0..nodes {
        record.learn(&mut Lesson::default(), &Node::new(&claims(number)).candidates(), ruled);
    }
    record
}

fn probabilities(record: &TrackRecord, claims: &str) -> Vec<f64> {
    let node = Node::new(claims);
    let weighed = record.weigh(&Lesson::default(), &node.candidates(), Weights::default());
    weighed.iter().map(|each| each.probability.get()).collect()
}

/// The chance of the first candidate.
fn first(record: &TrackRecord, claims: &str) -> f64 {
    probabilities(record, claims)[0]
}

/// The chance of the first candidate in a new world, once `change` has altered it.
fn altered(weights: Weights, claims: &str, change: impl Fn(&mut Candidate<'_>)) -> f64 {
    let node = Node::new(claims);
    let mut candidates = node.candidates();
    change(&mut candidates[0]);
    TrackRecord::default().weigh(&Lesson::default(), &candidates, weights)[0].probability.get()
}

fn weights(
    [structural_importance, causal_depth, downstream_impact, confidence]: [f64; 4],
) -> Weights {
    Weights { structural_importance, causal_depth, downstream_impact, confidence }
}

fn racers(count: usize) -> String {
    (0..count).map(|number| format!("racer{number}:v{number} ")).collect()
}

#[test]
fn clear_cases_between_strangers_are_decided() {
    for claims in
        ["a:x@0.95 b:y@0.3", "a:x@0.9 b:y@0.5", "a:x@1 b:x@0.1 c:z@0.5", "a:x b:x c:x d:x e:x f:y"]
    {
        assert!(first(&TrackRecord::default(), claims) >= THRESHOLD, "{claims}");
    }
}

#[test]
fn close_cases_between_strangers_are_unsure() {
    let fifty = racers(50);
    for claims in ["a:x@0.7 b:y@0.75", "a:x@0.5 b:y@0.6", "a:x@1 b:y", "a:x b:x c:y", &fifty] {
        assert!(highest(&probabilities(&TrackRecord::default(), claims)) < THRESHOLD, "{claims}");
    }
}

#[test]
fn the_order_of_candidates_is_irrelevant() {
    let record = TrackRecord::default();
    assert_eq!(first(&record, "a:x@0.95 b:y@0.3"), probabilities(&record, "b:y@0.3 a:x@0.95")[1]);
}

#[test]
fn a_bloc_is_sure_against_a_thousand_scattered_rivals() {
    let bloc: String = (0..2000).map(|number| format!("member{number}:x ")).collect();
    assert!(first(&TrackRecord::default(), &(bloc + &racers(999))) >= THRESHOLD);
}

#[test]
fn a_supporter_never_weakens_a_value() {
    let record = taught(40, Some(0), |number| {
        let (right, wrong) = [("x", "y"), ("y", "x")][number % 2];
        format!("a:{right} b:{right} contrary:{wrong}")
    });
    for (value, rival) in [("x", "y"), ("new", "other")] {
        let claims = format!("a:{value}@1 b:{rival}@0.5");
        for supporter in ["stranger:V@0", "stranger:V@0.1", "contrary:V@1"] {
            let more = format!("{claims} {}", supporter.replace('V', value));
            assert!(first(&record, &more) >= first(&record, &claims), "{more}");
        }
    }
}

#[test]
fn dependants_tip_a_tie_but_never_decide_it() {
    for rework in [1, 5, 1_000_000] {
        let chance = altered(Weights::default(), "a:x b:y", |first| first.rework = rework);
        assert!(0.5 < chance && chance < THRESHOLD, "{rework}: {chance}");
    }
}

#[test]
fn each_weight_switches_its_criterion() {
    type Change = fn(&mut Candidate<'_>);
    let cases: [(&str, Change); 4] = [
        ("a:x b:y", |first| first.impact = 0.75),
        ("a:x b:y", |first| first.grounding = 1.0),
        ("a:x b:y", |first| first.rework = 10),
        ("a:x@0.95 b:y@0.3", |_| {}),
    ];
    for (criterion, (claims, change)) in cases.into_iter().enumerate() {
        let chance = |weight: f64| {
            let mut all = [(1.0 - weight) / 3.0; 4];
            all[criterion] = weight;
            altered(weights(all), claims, change)
        };
        assert_eq!(chance(0.0), 0.5, "criterion {criterion}");
        assert!(chance(0.7) >= THRESHOLD, "criterion {criterion}");
    }
}

#[test]
fn a_heavy_confidence_weight_does_not_overstate_the_evidence() {
    let chance = |weights| altered(weights, "a:x b:x c:y", |_| {});
    assert_eq!(chance(weights([0.0, 0.0, 0.0, 1.0])), chance(Weights::default()));
}

#[test]
fn a_better_score_is_never_less_probable() {
    let node = Node::new("a:v@1 b:w@0.2 c:x d:x e:y@0.6 f:z@0");
    let mut candidates = node.candidates();
    candidates[1].impact = 0.75;
    candidates[2].grounding = 0.75;
    candidates[3].rework = 7;
    let mut weighed =
        TrackRecord::default().weigh(&Lesson::default(), &candidates, Weights::default());
    weighed.sort_by(|left, right| left.score.total_cmp(&right.score));
    assert!(weighed.is_sorted_by_key(|each| each.probability.get()));
    assert!((weighed.iter().map(|each| each.probability.get()).sum::<f64>() - 1.0).abs() < 0.01);
}

#[test]
fn repeating_a_node_teaches_it_once() {
    let node = Node::new("a:x b:x c:y");
    let (mut record, mut lesson) = (TrackRecord::default(), Lesson::default());
    record.learn(&mut lesson, &node.candidates(), None);
    let once = record.clone();
    for _ in 0..100 {
        record.learn(&mut lesson, &node.candidates(), None);
    }
    assert_eq!(record, once);
}

#[test]
fn a_lone_author_teaches_nothing_and_undoes_the_lesson_before() {
    let before = taught(10, None, |_| "a:x b:x c:y".into());
    let (mut record, mut lesson) = (before.clone(), Lesson::default());
    record.learn(&mut lesson, &Node::new("a:y c:y d:x").candidates(), None);
    assert_ne!(record, before);
    record.learn(&mut lesson, &Node::new("a:y").candidates(), None);
    assert_eq!(lesson, Lesson::default());
    assert_eq!(record, before);
}

#[test]
fn a_node_is_not_evidence_about_itself() {
    for before in [TrackRecord::default(), taught(10, None, |_| "a:x b:x c:y".into())] {
        let node = Node::new("a:y@1 c:y b:x");
        let (mut record, mut lesson) = (before.clone(), Lesson::default());
        record.learn(&mut lesson, &node.candidates(), Some(1));
        assert_eq!(
            record.weigh(&lesson, &node.candidates(), Weights::default()),
            before.weigh(&Lesson::default(), &node.candidates(), Weights::default()),
        );
    }
}

#[test]
fn always_claiming_certainty_stops_counting() {
    let record = taught(200, None, |number| format!("bold:p{number}@1 modest:q{number}"));
    assert!(first(&record, "bold:x@1 modest:y") < 0.51);
    assert!(first(&record, "rarely_sure:x@1 modest:y") > 0.7);
}

#[test]
fn a_certain_author_that_is_often_wrong_loses() {
    let record = taught(30, None, |number| format!("a:p{number} b:p{number} bold:q{number}@1"));
    assert!(first(&record, "a:x bold:y@1") > 0.65);
    assert!(first(&record, "a:x b:x bold:y@1") >= THRESHOLD);
}

#[test]
fn first_writers_do_not_entrench_themselves() {
    let agreed = taught(500, None, |number| format!("a:p{number} b:p{number}"));
    assert!(first(&agreed, "a:x newcomer:y") < 0.6);
    assert!(first(&agreed, "newcomer:x another:x a:y") > 0.5);

    let unchallenged = taught(500, None, |number| format!("a:p{number} b:q{number}@0.7"));
    assert_eq!(first(&unchallenged, "a:x b:y"), 0.5);
}

#[test]
fn a_ruling_teaches_more_than_a_majority() {
    let claims = |number| format!("a:p{number} b:p{number} c:q{number}");
    let (by_majority, by_person) = (taught(3, None, claims), taught(3, Some(0), claims));
    assert!(first(&by_person, "a:x c:y") > first(&by_majority, "a:x c:y") + 0.05);
    assert!(first(&taught(8, Some(1), claims), "c:x a:y b:y") >= THRESHOLD);
}

#[test]
fn an_author_is_trusted_per_value_where_values_recur() {
    // `eager` says yes every time, and `strict` says no when in doubt.
    let record = taught(90, Some(0), |number| {
        ["eager:yes strict:yes", "a:yes eager:yes strict:no", "strict:no eager:yes"][number % 3]
            .into()
    });
    assert!(first(&record, "strict:yes stranger:no") > 0.7);
    assert!(first(&record, "eager:yes stranger:no") < 0.5);
    // Overall they are equally good, and for values never seen that is all there is to go on.
    assert_eq!(first(&record, "strict:new eager:other"), 0.5);
}

#[test]
fn memory_is_bounded_whatever_is_written() {
    let record = taught(6000, Some(0), |number| match number % 3 {
        0 => format!("b:label{} a:label{}", number / 3 % 101, number / 3 % 37),
        1 => format!("b:label0 a:label{}", number / 3 % 37),
        _ => format!("a:text{number} b:text{number}"),
    });
    assert!(record.0.values.len() <= 1024);
    for author in record.0.authors.values() {
        assert!((1..=MAX_TRUTHS).contains(&author.answers.len()));
        assert!(author.answers.values().all(|answers| answers.len() <= MAX_ANSWERS));
    }
}

#[test]
fn records_and_lessons_survive_json() {
    let mut record = taught(9, None, |number| format!("a:{} b:0 c:1@0.9", number % 2));
    let mut lesson = Lesson::default();
    record.learn(&mut lesson, &Node::new("a:0 b:0 c:1").candidates(), None);
    let state = (record, lesson, Lesson::default());
    let text = serde_json::to_string(&state).unwrap();
    assert_eq!(serde_json::from_str::<(TrackRecord, Lesson, Lesson)>(&text).unwrap(), state);
}
