//! Seeded damage to an export. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` give a longer run.

use std::{fs, sync::LazyLock};

use mwa_protocol::{Code, Digest, Value, event::FORMAT};
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value as Json, json};

use crate::stored::{Opened, lines, path};

static EXPORT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string(path(FORMAT, "export")).unwrap());

/// The events, without their checksums.
static EVENTS: LazyLock<Vec<Json>> = LazyLock::new(|| {
    let mut events = lines(FORMAT, "export").split_off(1);
    events.iter_mut().for_each(|event| _ = event.as_object_mut().unwrap().remove("checksum"));
    events
});

static ASKS: LazyLock<Vec<Json>> =
    LazyLock::new(|| lines(FORMAT, "answers").iter_mut().map(|line| line["ask"].take()).collect());

/// Every part of every event, with the name of its field.
static PARTS: LazyLock<Vec<(String, &Json)>> = LazyLock::new(|| {
    let parts = |event: &'static Json| {
        let part = move |at: String| Some((at.rsplit_once('/')?.1.to_owned(), event.pointer(&at)?));
        places(event, "").into_iter().filter_map(part)
    };
    EVENTS.iter().flat_map(parts).collect()
});

/// What a tool that computes checksums, or a faulty version, might do to an event.
#[derive(Clone, Debug)]
enum Edit {
    /// Takes what another event has in a field of the same name.
    Borrow(Index),
    Shift(i64),
    Set(Json),
    Remove,
    Repeat,
    /// Puts another event in its place.
    Replace(Index),
}

fn edit() -> impl Strategy<Value = Edit> {
    let deep = (0..120).fold(json!(0), |inner, _| json!([inner]));
    let times = ["0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z"].map(Json::from);
    let odd = [json!(0), json!(u64::MAX), json!([]), json!("file"), json!("file[]"), deep];
    prop_oneof![
        5 => any::<Index>().prop_map(Edit::Borrow),
        2 => (-3..=3_i64).prop_map(Edit::Shift),
        2 => select([&odd[..], &times].concat()).prop_map(Edit::Set),
        2 => Just(Edit::Remove),
        1 => Just(Edit::Repeat),
        2 => any::<Index>().prop_map(Edit::Replace),
    ]
}

/// The JSON pointers of all that lies inside `json`, except for a map, which has tests of its own.
fn places(json: &Json, at: &str) -> Vec<String> {
    let inner: Vec<(String, &Json)> = match json {
        Json::Array(items) => (0..).map(|index: usize| index.to_string()).zip(items).collect(),
        Json::Object(_) if at.ends_with("/map") => Vec::new(),
        Json::Object(fields) => fields.iter().map(|(key, field)| (key.clone(), field)).collect(),
        _ => Vec::new(),
    };
    let below = inner.into_iter().flat_map(|(step, inner)| {
        let at = format!("{at}/{step}");
        places(inner, &at).into_iter().chain([at])
    });
    below.collect()
}

impl Edit {
    fn apply(&self, event: &mut Json, place: Index) -> Option<()> {
        let place = place.get(&places(event, "")).clone();
        let (parent, step) = place.rsplit_once('/')?;
        let new = match (self, event.pointer_mut(parent)?) {
            (Self::Remove, Json::Object(fields)) => return fields.remove(step).map(drop),
            (Self::Remove, Json::Array(items)) => {
                return step.parse().ok().map(|at| drop(items.remove(at)));
            }
            (Self::Repeat, Json::Array(items)) => {
                items.extend(items.clone());
                return Some(());
            }
            (Self::Remove | Self::Repeat, _) => return None,
            (Self::Replace(other), _) => {
                let (revision, time) = (event["revision"].take(), event["time"].take());
                *event = other.get(&EVENTS).clone();
                (event["revision"], event["time"]) = (revision, time);
                return Some(());
            }
            (Self::Set(json), _) => json.clone(),
            (Self::Shift(by), _) => {
                event.pointer(&place)?.as_u64()?.saturating_add_signed(*by).into()
            }
            (Self::Borrow(other), _) => {
                let alike: Vec<_> = PARTS.iter().filter(|(field, _)| field == step).collect();
                alike.get(other.index(alike.len().max(1)))?.1.clone()
            }
        };
        *event.pointer_mut(&place)? = new;
        Some(())
    }
}

fn with_checksums(events: &[Json]) -> String {
    let header = json!({"mwa_export": FORMAT, "world": "stored", "revision": events.len()});
    let mut checksum = Digest::UNSET;
    let lines = [&header].into_iter().chain(events).cloned().map(|mut line| {
        checksum = Value::from(json!([checksum, line])).digest();
        line["checksum"] = json!(checksum);
        format!("{line}\n")
    });
    lines.collect()
}

/// An accepted import exports the same again, and every read and further change is answered.
fn check_accepted(mut world: Opened) {
    let export = world.export();
    assert_eq!(Opened::import(export.as_bytes()).unwrap().export(), export);
    let conflicts = world.engine.open_conflicts().into_iter();
    let verdicts = conflicts.map(|conflict| json!({"op": "judge", "conflict": conflict}));
    let anew = ASKS.iter().filter(|ask| ask["id"].is_string()).cloned().map(|mut change| {
        change["id"].take();
        change
    });
    for ask in ASKS.iter().cloned().chain(verdicts).chain(anew) {
        if let Err(problem) = world.run(&ask) {
            assert_ne!(problem.code, Code::Damaged, "{ask}: {problem}");
        }
    }
}

#[test]
fn the_checksums_made_here_are_an_exports_own() {
    assert_eq!(with_checksums(&EVENTS), *EXPORT);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 32,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 64,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damaged_bytes_are_refused_or_change_nothing(place: Index, cut in 0..3_usize, patch: Vec<u8>) {
        let mut bytes = EXPORT.clone().into_bytes();
        let start = place.index(bytes.len() - cut);
        bytes.splice(start..start + cut, patch.into_iter().take(2));
        match Opened::import(&bytes) {
            Ok(mut world) => prop_assert_eq!(&world.export(), &*EXPORT),
            Err(problem) => prop_assert!(problem.detail.starts_with("line "), "{problem}"),
        }
    }

    #[test]
    fn edited_events_are_refused_or_make_a_world_that_works(
        edits in prop::collection::vec((any::<Index>(), any::<Index>(), edit()), 1..3),
        cut_after_the_edits: bool,
    ) {
        let (mut events, mut last) = (EVENTS.clone(), 0);
        for (event, place, edit) in edits {
            let event = event.index(events.len());
            edit.apply(&mut events[event], place);
            println!("{}", events[event]);
            last = last.max(event);
        }
        if cut_after_the_edits {
            events.truncate(last + 1);
        }
        if let Ok(world) = Opened::import(with_checksums(&events).as_bytes()) {
            check_accepted(world);
        }
    }
}
