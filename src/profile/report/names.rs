//! Kernels' names: short enough for a table, and the same from build to build.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use unicode_width::UnicodeWidthStr;

use crate::output::text::OneLine;
use crate::output::tree::cut;

/// No column has room for more places where a name differs from others.
const MOST_MARKS: usize = 16;

/// For each of a table's names, a short form that no other has.
pub(super) struct ShortNames(HashMap<String, String>);

impl ShortNames {
    /// Each form is at most `width` columns. Names that would look alike keep the parts in which they
    /// differ. Where those do not fit, or are only hashes, they get a number, which needs 8 columns.
    pub(super) fn new<'a>(names: impl IntoIterator<Item = &'a str>, width: usize) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for whole in BTreeSet::from_iter(names) {
            let text = OneLine(&stable(whole)).to_string();
            groups.entry(cut(&plain(&text, &[]).0, width)).or_default().push((text, whole));
        }
        let mut forms = Vec::new();
        for (short, mut alike) in groups {
            alike.sort();
            find_marks(&alike, &[], &mut |text, whole, marks| {
                let form = if marks.is_empty() { short.clone() } else { fit(text, marks, width) };
                forms.push((marks.len(), whole, form));
            });
        }
        // The plain forms are the first to be taken.
        forms.sort();
        let mut taken = HashSet::new();
        let mut number = 1;
        let unique = |(_, whole, form): (_, &str, String)| {
            let mut short = form.clone();
            while !taken.insert(short.clone()) {
                number += 1;
                let tail = format!(" #{number}");
                short = cut(&form, width.saturating_sub(tail.len())) + &tail;
            }
            (whole.into(), short)
        };
        Self(forms.into_iter().map(unique).collect())
    }

    /// `?` for a name that it was not given.
    pub(super) fn get(&self, name: &str) -> &str {
        self.0.get(name).map_or("?", String::as_str)
    }
}

/// Gives each of these sorted texts its marks: the offsets at which it parts from the others.
fn find_marks<'a>(
    names: &[(String, &'a str)],
    marks: &[usize],
    found: &mut impl FnMut(&str, &'a str, &[usize]),
) {
    let first = &names[0].0;
    let last = &names[names.len() - 1].0;
    if first == last || marks.len() == MOST_MARKS {
        return names.iter().for_each(|(text, whole)| found(text, whole, marks));
    }
    let at = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b).count();
    for names in names.chunk_by(|a, b| a.0.as_bytes().get(at) == b.0.as_bytes().get(at)) {
        find_marks(names, &[marks, &[at]].concat(), found);
    }
}

/// The name without the namespaces and parameters that hold no mark, and where its marks then are.
fn plain(name: &str, marks: &[usize]) -> (String, Vec<usize>) {
    const ANONYMOUS: &str = "(anonymous namespace)";
    let head = without_parameters(name);
    let name = if marks.iter().any(|mark| *mark >= head.len()) { name } else { head };
    let mut text = String::new();
    let mut moved = Vec::new();
    let mut keeps_path = false;
    let mut at = 0;
    while let Some(letter) = name[at..].chars().next() {
        let rest = &name[at..];
        let word = if rest.starts_with(ANONYMOUS) { ANONYMOUS.len() } else { word_length(rest) };
        // In Rust, `::<` follows a function.
        let is_namespace =
            word > 0 && rest[word..].starts_with("::") && !rest[word..].starts_with("::<");
        let length = if is_namespace { word + 2 } else { word.max(letter.len_utf8()) };
        for mark in marks.iter().filter(|mark| (at..at + length).contains(mark)) {
            moved.push(text.len() + mark - at);
            keeps_path = true;
        }
        keeps_path &= is_namespace;
        if keeps_path || !is_namespace {
            text += &rest[..length];
        }
        at += length;
    }
    (text, moved)
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len())
}

fn without_parameters(name: &str) -> &str {
    if !name.ends_with(')') {
        return name;
    }
    let mut depth = 0;
    let opening = name.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    opening.filter(|at| *at > 0).map_or(name, |at| &name[..at])
}

/// The start of the name and each of its marks, with as many words around them as fit.
fn fit(name: &str, marks: &[usize], width: usize) -> String {
    /// In bytes. A symbol that could not be demangled is all one word.
    const LONGEST_WORD: usize = 24;
    let (text, marks) = plain(name, marks);
    if text.width() <= width {
        return text;
    }
    let mut starts = vec![0];
    for (at, letter) in text.char_indices() {
        let end = at + letter.len_utf8();
        let is_long = end - starts[starts.len() - 1] >= LONGEST_WORD;
        let ends_word = !letter.is_alphanumeric() && !text[end..].starts_with([' ', ':']);
        starts.extend((ends_word || is_long || end == text.len()).then_some(end));
    }
    let words = starts.len() - 1;
    let marked = marks.iter().map(|mark| starts.partition_point(|start| start <= mark) - 1);
    let marked: Vec<_> = [0].into_iter().chain(marked).collect();
    let around = |reach: usize| {
        let mut short = String::new();
        let mut shown = 0;
        for word in &marked {
            let from = word.saturating_sub(reach).max(shown);
            short += if from > shown { "…" } else { "" };
            shown = words.min(word + reach + 1);
            short += &text[starts[from]..starts[shown]];
        }
        short + if shown < words { "…" } else { "" }
    };
    let fitting = (0..words).map(around).take_while(|short| short.width() <= width);
    fitting.last().unwrap_or_else(|| cut(&around(0), width))
}

/// The name without the hashes that change with the build, or with its folder.
pub(super) fn stable(name: &str) -> Cow<'_, str> {
    let mut new = String::new();
    let mut done = 0;
    for (at, _) in name.match_indices([':', '[', '_']) {
        let Some(before) = name.get(done..at) else { continue };
        if let Some(length) = rust_hash(&name[at..]) {
            new += before;
            done = at + length;
        } else if let Some((kept, length)) = nvcc_namespace(before, &name[at..]) {
            new += &kept;
            done = at + length;
        }
    }
    if done == 0 { name.into() } else { (new + &name[done..]).into() }
}

/// The length of the hash that the text begins with: a symbol's `::h…`, or a crate's `[…]`.
fn rust_hash(text: &str) -> Option<usize> {
    if let Some(hash) = text.strip_prefix("::h") {
        return is_hex(hash, 16..=16).then_some(text.len());
    }
    let (hash, rest) = text.strip_prefix('[')?.split_once(']')?;
    (is_hex(hash, 8..=16) && rest.starts_with("::")).then_some(hash.len() + 2)
}

/// If the text begins with a namespace such as `_INTERNAL_f5235e80_6_ntt_cu_d589cb60`: what is
/// `before` it with the namespace less its numbers, and the namespace's length.
fn nvcc_namespace(before: &str, text: &str) -> Option<(String, usize)> {
    if !text.starts_with("_INTERNAL_") && !text.starts_with("_GLOBAL__N_") {
        return None;
    }
    // In a symbol that could not be demangled, its length is before it and more text follows.
    let start = before.trim_end_matches(|c: char| c.is_ascii_digit());
    let length = match before[start.len()..].parse() {
        Ok(stated) => word_length(text).min(stated),
        Err(_) if before.ends_with(char::is_alphabetic) => return None,
        Err(_) => word_length(text),
    };
    let is_number = |part: &&str| is_hex(part, 8..=8) || part.parse::<u64>().is_ok();
    let (numbers, words): (Vec<_>, Vec<_>) = text.get(..length)?.split('_').partition(is_number);
    let has_hash = numbers.iter().any(|number| number.len() == 8);
    has_hash.then(|| (start.to_owned() + &words.join("_"), length))
}

fn is_hex(text: &str, length: std::ops::RangeInclusive<usize>) -> bool {
    length.contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn short<const N: usize>(names: [impl AsRef<str>; N], width: usize) -> [String; N] {
        let table = ShortNames::new(names.iter().map(AsRef::as_ref), width);
        names.map(|name| table.get(name.as_ref()).into())
    }

    #[test]
    fn a_name_like_no_other_keeps_only_its_template_arguments() {
        let (wholes, plain): (Vec<_>, Vec<_>) = [
            ("", ""),
            ("cast_bf16_f32", "cast_bf16_f32"),
            ("saxpy(float, float const*, float*)", "saxpy"),
            ("ntt::fold<8>(unsigned long*)", "fold<8>"),
            ("(anonymous namespace)::hash(void (*)(int))", "hash"),
            ("cutlass::Kernel<gemm::Tile<64> >(gemm::Tile<64>::Params)", "Kernel<Tile<64> >"),
            ("prover::ntt::fold::h0196d7a5f3fb16a0", "fold"),
            ("prover[19476ad1a7c0e5f3]::ntt::fold::<u64, 8usize>", "fold::<u64, 8usize>"),
        ]
        .into_iter()
        .unzip();
        let table = ShortNames::new(wholes.iter().copied(), 40);
        assert_eq!(wholes.iter().map(|whole| table.get(whole)).collect::<Vec<_>>(), plain);
    }

    #[test]
    fn namespaces_and_parameters_stay_where_they_differ() {
        let names =
            ["zk::a::ntt::k(int)", "zk::b::k(zk::Fp*)", "zk::b::k(zk::Fq*)", "zk::sum(int)"];
        assert_eq!(short(names, 40), ["a::ntt::k", "b::k(Fp*)", "b::k(Fq*)", "sum"]);
        assert_eq!(
            short(["k", "(anonymous namespace)::k()"], 40),
            ["k", "(anonymous namespace)::k"]
        );
    }

    #[test]
    fn long_names_keep_the_parts_that_differ() {
        let cutlass = ["128, 128, 8", "128, 64, 8", "64, 64, 8"].map(|tile| {
            format!(
                "cutlass::Kernel<cutlass::gemm::kernel::Gemm<cutlass::gemm::threadblock::\
                 MmaPipelined<cutlass::gemm::GemmShape<{tile}>, cutlass::transform::threadblock::\
                 PredicatedTileIterator<cutlass::MatrixShape<128, 8>, float>, false> >(Params)"
            )
        });
        let tiles = ["128, 128, 8>", "128, 64, 8>", "64, 64, "];
        assert_eq!(short(cutlass, 44), tiles.map(|tile| format!("Kernel<Gemm<…GemmShape<{tile}…")));

        let thrust = ["identity", "negate"].map(|functor| {
            format!(
                "thrust::cuda_cub::core::_kernel_agent<thrust::cuda_cub::__parallel_for::\
                 ParallelForAgent<thrust::cuda_cub::__transform::unary_transform_f<int*, int*, \
                 thrust::cuda_cub::__transform::no_stencil_tag, thrust::{functor}<int>, \
                 thrust::cuda_cub::__transform::always_true_predicate>, long>, long>(long)"
            )
        });
        let kept =
            ["identity", "negate"].map(|f| format!("_kernel_agent<…stencil_tag, {f}<int>, …"));
        assert_eq!(short(thrust, 44), kept);

        let cublas =
            ["tn_n_tilesize128x128x64", "tn_n_tilesize128x256x64", "nt_n_tilesize128x128x64"];
        let cublas = cublas.map(|middle| {
            format!(
                "sm90_xmma_gemm_bf16bf16_bf16f32_f32_{middle}_warpgroupsize1x1x1_execute_segment_\
                 k_off_kernel__5x_cublas"
            )
        });
        assert_eq!(
            short(cublas, 44),
            [
                "sm90_…tn_…tilesize128x128x64_…",
                "sm90_…tn_…tilesize128x256x64_…",
                "sm90_xmma_…f32_nt_n_…"
            ]
        );
    }

    #[test]
    fn names_that_differ_only_in_a_hash_are_numbered() {
        let names = ["ntt::fold::hb695aa566e34c495", "ntt::fold::h0196d7a5f3fb16a0"];
        assert_eq!(short(names, 40), ["fold #2", "fold"]);
    }

    #[test]
    fn two_builds_have_one_stable_name() {
        for (one, other, both) in [
            (
                "run<_INTERNAL_f5235e80_9_my_ntt_cu_d589cb60::go(float*)::{lambda()#1}>(float*)",
                "run<_INTERNAL_5d7a596e_9_my_ntt_cu_07617b33_371::go(float*)::{lambda()#1}>(float*)",
                "run<_INTERNAL_my_ntt_cu::go(float*)::{lambda()#1}>(float*)",
            ),
            (
                "_ZN47_GLOBAL__N__f5235e80_9_my_ntt_cu_366c1d6b_327604anonEPf",
                "_ZN41_GLOBAL__N__5d7a596e_9_my_ntt_cu_d589cb604anonEPf",
                "_ZN_GLOBAL__N__my_ntt_cu4anonEPf",
            ),
            ("ntt::fold::h0196d7a5f3fb16a0", "ntt::fold::hb695aa566e34c495", "ntt::fold"),
            (
                "zk[19476ad1a7c0e5f3]::fold::<[ff[c1f1a4ba060b9bf]::Fp]>",
                "zk[5d7a596e07617b33]::fold::<[ff[f5235e80d589cb60]::Fp]>",
                "zk::fold::<[ff::Fp]>",
            ),
        ] {
            assert_eq!([stable(one), stable(other)], [both, both]);
        }
        for name in ["MY_INTERNAL_20240101", "_INTERNAL_step_2", "a::hash", "k(int (&) [16777216])"]
        {
            assert!(matches!(stable(name), Cow::Borrowed(same) if same == name), "{name}");
        }
    }

    #[track_caller]
    fn assert_fit_and_differ(names: &BTreeSet<String>, width: usize, case: &str) {
        let table = ShortNames::new(names.iter().map(String::as_str), width);
        let forms: HashSet<_> = names.iter().map(|name| table.get(name)).collect();
        assert_eq!(forms.len(), names.len(), "{case}");
        for form in forms {
            assert!(OneLine(form).to_string().width() <= width, "{case}: {form}");
        }
    }

    #[test]
    fn any_names_fit_and_differ() {
        let parts = "a b:: :: < > ( ) [ ]:: _ 12 é è 漢 ❤ \u{fe0f} \n … #2 _INTERNAL_ f5235e80 ::h";
        let parts: Vec<_> = parts.split(' ').chain([" "]).collect();
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let width = random.usize(8..60);
            let length = random.usize(1..80);
            let mut name: Vec<_> =
                (0..length).map(|_| parts[random.usize(..parts.len())]).collect();
            let mut next = |_| {
                name[random.usize(..length)] = parts[random.usize(..parts.len())];
                name[..length - random.usize(..2)].concat()
            };
            assert_fit_and_differ(
                &(0..30).map(&mut next).collect(),
                width,
                &format!("seed {seed}"),
            );
        }
    }

    #[test]
    fn a_full_table_of_like_names_fits_and_differs() {
        let name = |n: u32| {
            let flags = (0..13).map(|bit| format!("detail::Flag<{}>, ", n >> bit & 1 == 1));
            format!("flash::kernel<{}cutlass::bfloat16_t>(Params)", flags.collect::<String>())
        };
        assert_fit_and_differ(&(0..8192).map(name).collect(), 40, "flags");
    }
}
