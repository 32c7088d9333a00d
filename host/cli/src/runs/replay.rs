//! `stepbox runs replay`: fetches a recording and its code, and makes the attempt again in this process.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use axum::http::Method;
use clap::Args;
use heck::ToShoutySnakeCase;
use stepbox::{Attempt, ENGINE_ARTIFACTS, Recording, Replay, Replayer, SHARED_ARTIFACTS};
use stepbox_core::flow::{CallRole, Site};
use stepbox_core::history::{ExactRun, ExactVisit};
use stepbox_core::json::Json;
use stepbox_core::testing::{Outline, outline, yaml};
use stepbox_sandbox::{Script, digest, find_engine};

use crate::api::{Api, ApiRequest};
use crate::args::DEFAULT_DATA_DIR;
use crate::output::{Exit, Output, Refusal, Result, note, pretty};
use crate::progress::compiling;
use crate::testing::TEST_FILE_SUFFIX;
use crate::watch::Watched;
use crate::{disk, local, project, scripts, show};

#[derive(Args)]
pub(crate) struct ReplayArgs {
    pub id: String,
    /// STEP, STEP[ITEM], STEP.fallback or STEP.compensate [default: that of the newest failed attempt]
    #[arg(long)]
    step: Option<String>,
    /// Which attempt of the step, from 1 [default: the newest]
    #[arg(long, value_name = "N")]
    attempt: Option<usize>,
    /// Try this component or script in place of the one that ran
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    /// List its calls to the host
    #[arg(long)]
    trace: bool,
    /// Write it as a test that needs no server, with the recording beside it
    #[arg(long, value_name = "NAME.test.yaml")]
    save: Option<PathBuf>,
    /// A secret that it read. Without a value, `api-key` is taken from the variable API_KEY
    #[arg(long = "secret", value_name = "NAME[=VALUE]")]
    secrets: Vec<String>,
}

/// `engine` is as in [`Replayer`].
pub(crate) fn replayer(engine: Option<Vec<u8>>) -> Replayer {
    Replayer {
        artifacts: local::artifact_dir(Path::new(DEFAULT_DATA_DIR)).join(SHARED_ARTIFACTS),
        engine_artifacts: scripts::user_cache().join(ENGINE_ARTIFACTS),
        engine_dir: None,
        engine,
    }
}

pub(super) async fn run(api: &Api, run: ExactRun, args: &ReplayArgs, output: Output) -> Result<Exit> {
    let run = api.with_whole_history(run).await?;
    let (site, number) = choose_attempt(&run, args)?;
    let number = number.to_string();
    let get = |part: &[&'static str]| {
        ApiRequest::new(Method::GET, &[&["runs", &run.id, "recordings", &number], part].concat())
    };
    let recording: Recording = api.send(get(&[])).await?;
    let secrets = read_secrets(&args.secrets, &recording)?;

    let code = match &args.component {
        Some(path) => project::read_component(path, None, &mut Watched::default())?,
        None => api.fetch(get(&["code"])).await?.to_vec(),
    };
    let mut engine = None;
    if let (Some(recorded), Ok(script)) = (&recording.0.code.engine, Script::from_archive(&code))
        && !find_engine(script.language, None).is_ok_and(|installed| digest(&installed) == *recorded)
        && script.engine.as_ref().is_none_or(|own| own == recorded)
    {
        engine = Some(api.fetch(get(&["engine"])).await?.to_vec());
    }

    let progress = compiling(&recording.0.code.component, code.len());
    let replay = replayer(engine).replay(recording.clone(), code.clone(), &secrets).await?;
    drop(progress);
    output.result(&replay, || describe(&site, &recording, &replay, args));
    let lacking = Vec::from_iter(recording.0.secrets.iter().filter(|name| !secrets.contains_key(*name)));
    if !replay.is_same && !lacking.is_empty() {
        note(&format!(
            "The attempt was told {}, for which the replay had only a marker. `--secret` gives the value.",
            stepbox_core::text::list(lacking)
        ));
    }
    if let Some(path) = &args.save {
        save(path, &site, &recording, &replay, args.component.as_deref(), &code)?;
    }
    Ok(if replay.output.is_some() { Exit::Success } else { Exit::Failed })
}

/// Each with its site, and its number within its visit.
fn attempts_of(visit: &ExactVisit) -> Vec<(Site, usize, &Attempt)> {
    let of_compensation = visit.compensation.as_ref().map_or(&[][..], |compensation| &compensation.attempts);
    let lists = [
        (CallRole::Own, &visit.attempts[..]),
        (CallRole::Fallback, visit.fallback.as_slice()),
        (CallRole::Compensation, of_compensation),
    ];
    let mut attempts = Vec::new();
    for (role, list) in lists {
        let site = Site { step: visit.id.clone(), item: visit.item, role };
        attempts.extend(list.iter().zip(1..).map(|(attempt, number)| (site.clone(), number, attempt)));
    }
    attempts
}

/// Its site, and the number of its recording. A failed one is preferred.
fn choose_attempt(run: &ExactRun, args: &ReplayArgs) -> Result<(Site, u64)> {
    let wanted = args.step.as_deref().map(Site::parse);
    let attempts = run.steps.iter().flat_map(attempts_of).filter(|(site, number, _)| {
        wanted.as_ref().is_none_or(|wanted| wanted.covers(site)) && args.attempt.is_none_or(|wanted| wanted == *number)
    });
    let best = attempts
        .max_by_key(|(_, _, attempt)| (attempt.error.is_some(), attempt.recording.is_some(), attempt.started_at));
    let Some((site, _, attempt)) = best else {
        return Err(
            format!("run {} has made no such attempt; `stepbox runs show` lists those that it has", run.id).into()
        );
    };
    match attempt.recording {
        Some(number) => Ok((site, number)),
        None => Err(why_not_recorded(&site, attempt).into()),
    }
}

fn why_not_recorded(site: &Site, attempt: &Attempt) -> String {
    if attempt.error.is_none() {
        "no such attempt has failed; to keep the recordings of all, set `recording.attempts = \"all\"` in the policy"
            .into()
    } else if attempt.fuel == 0 {
        format!(
            "`{site}` failed without running any code of yours, as an `http` or `notify` step does, \
             so it has no recording"
        )
    } else {
        format!(
            "the failed attempt of `{site}` has no recording: it read a secret and the policy lacks \
             `recording.secrets`, or recording was off, or the tenant's storage was full"
        )
    }
}

fn read_secrets(given: &[String], recording: &Recording) -> Result<BTreeMap<String, String>> {
    let mut secrets = BTreeMap::new();
    for argument in given {
        if let Some((name, value)) = argument.split_once('=') {
            secrets.insert(name.to_owned(), value.to_owned());
        } else {
            let variable = argument.to_shouty_snake_case();
            let value = std::env::var(&variable).map_err(|why| format!("`{variable}` cannot be read: {why}"))?;
            secrets.insert(argument.clone(), value);
        }
    }
    match recording.0.secrets_read().into_iter().find(|name| !secrets.contains_key(*name)) {
        Some(name) => {
            Err(format!("the attempt read a secret, which its recording lacks: give `--secret {name}=VALUE`").into())
        }
        None => Ok(secrets),
    }
}

fn describe(site: &Site, Recording(recording): &Recording, replay: &Replay, args: &ReplayArgs) -> String {
    let code = &recording.code;
    let mut lines = vec![format!(
        "Attempt {} of `{site}` called `{}.{}` at {:.3}.",
        recording.attempt, code.component, code.function, recording.started_at
    )];
    if args.trace {
        lines.push(format!("Arguments: {}", show::value_line(&recording.args.to_string())));
        for (call, number) in replay.calls.iter().zip(1..) {
            lines.push(format!("{number:>4}. {}\n      → {}", call.call, call.answer));
        }
    }
    lines.extend(replay.log.lines().map(|line| format!("    │ {line}")));
    if let Some(output) = &replay.output {
        lines.push(format!("✓ It succeeded ({} fuel): {}", replay.fuel, show::value_line(output.get())));
    }
    if let Some(error) = &replay.error {
        lines.push(format!("✗ It failed ({} fuel): {error}", replay.fuel));
        lines.extend(error.detail.clone());
    }
    lines.extend(replay.stopped.as_ref().map(|why| format!("✗ It was stopped: {why}.")));

    lines.push(match &replay.difference {
        _ if replay.is_same => "That is exactly what was recorded.".into(),
        Some(first) => {
            let [recorded, made] =
                [&first.recorded, &first.made].map(|call| call.as_deref().unwrap_or("no further call"));
            format!("Its calls first differ at call {}:\n    recorded: {recorded}\n    now:      {made}", first.number)
        }
        None => {
            let outcome = &recording.outcome;
            let result = outcome.error.as_ref().map_or("succeeded".into(), |error| format!("failed: {error}"));
            format!("Its calls are those of the recorded attempt, which burned {} fuel and {result}", outcome.fuel)
        }
    });
    lines.join("\n")
}

/// The test expects what the replay has come to. `given` is the file of `code`, if it has one.
fn save(
    path: &Path,
    site: &Site,
    recording: &Recording,
    replay: &Replay,
    given: Option<&Path>,
    code: &[u8],
) -> Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name
        .strip_suffix(TEST_FILE_SUFFIX)
        .ok_or(format!("it was not saved: a test's file ends in `{TEST_FILE_SUFFIX}`"))?;
    let expect = match (&replay.output, &replay.error) {
        (Some(output), _) => {
            [("output", output.get().parse().map_err(Refusal::message)?), ("error", Json::Null)].into_iter().collect()
        }
        (_, Some(error)) => Json::from_iter([("error", Json::from_iter([("code", error.code.as_str().into())]))]),
        (None, None) => return Err(Refusal::message("it was not saved, since it has no outcome to expect")),
    };

    if project::read_text(path).is_ok_and(|text| !matches!(outline(&text), Ok(Outline::Replay))) {
        return Err(format!("it was not saved, since `{}` holds other tests; name a new file", path.display()).into());
    }
    if let Some(folder) = path.parent() {
        std::fs::create_dir_all(folder).map_err(|why| format!("`{}` cannot be made: {why}", folder.display()))?;
    }

    let recording_file = format!("{stem}.recording.json");
    let mut files = vec![(recording_file.clone(), pretty(recording).into_bytes())];
    let component = match given {
        Some(file) => path_from(path, file)?,
        None => {
            let file = format!("{stem}.{}", if Script::is_archive(code) { "tar" } else { "wasm" });
            files.push((file.clone(), code.into()));
            file
        }
    };
    let title = format!("{site} in run {}", recording.0.run);
    let fields = [
        ("name", title.into()),
        ("replay", recording_file.into()),
        ("component", component.into()),
        ("expect", expect),
    ];
    let test = String::from_iter(fields.map(|(key, value)| format!("{key}: {}\n", yaml(&value))));
    files.push((name.to_string(), test.into_bytes()));
    for (name, bytes) in files {
        let file = path.with_file_name(name);
        std::fs::write(&file, bytes).map_err(|why| disk::unwritable(&file, why))?;
    }
    note(&format!(
        "Saved `{}`. Its recording holds all that the attempt was told, so read that before you share it.",
        path.display()
    ));
    Ok(())
}

/// The path of `file` from the folder of `test`.
fn path_from(test: &Path, file: &Path) -> Result<String> {
    let folder = disk::folder_of(test)?.canonicalize()?;
    let file = file.canonicalize()?;
    let mut path = PathBuf::new();
    for ancestor in folder.ancestors() {
        if let Ok(rest) = file.strip_prefix(ancestor) {
            path.push(rest);
            break;
        }
        path.push("..");
    }
    Ok(path.to_string_lossy().into())
}
