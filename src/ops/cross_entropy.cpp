#include "pullback/cross_entropy.h"

#include "math/row_formulas.h"
#include "ops/indices.h"
#include "ops/reduction.h"
#include "ops/rows_of.h"
#include "ops/schema.h"
#include "ops/unit_axes.h"

namespace pullback {
namespace {

/// What the forward and the backward share.
class Classifying {
 public:
  Classifying(Call& call, const Tensor& logits, const Tensor& labels,
              const CrossEntropyOptions& options)
      : call_(call),
        logits_(logits),
        labels_(labels),
        options_(options),
        rows_(call, "logits", logits),
        wide_(wide_type(rows_.dtype)) {
    call.read_labels("labels", labels);
    if (labels.shape() != rows_.shape) {
      call.refuse("labels must have the shape of logits without its last axis, ", rows_.shape,
                  ", got ", labels.shape());
    }
    rows_.read_weight(call, "class_weight", options.class_weight);
    read_attributes();
    if (const auto label = find_out_of_range(call, labels, rows_.width, options.ignore_index)) {
      call.refuse("labels must be ignore_index, ", options.ignore_index, ", or an index into the ",
                  rows_.width, " classes, got ", *label);
    }
  }

  DType wide() const { return wide_; }
  Shape loss_shape() const {
    return options_.reduction == LossReduction::None ? rows_.shape : Shape();
  }
  Shape stats_shape() const {
    Shape shape = rows_.shape;
    shape.push_back(2);
    return shape;
  }

  template <bool kBackward>
  void run(const Tensor& stats, const Tensor& loss, const Tensor& g, const Tensor& dlogits) const {
    const bool uses_weights = loss.defined() || dlogits.defined();
    const int formula = options_.softcap ? math::kRowFormula<math::CrossEntropy<true, kBackward>>
                                         : math::kRowFormula<math::CrossEntropy<false, kBackward>>;
    call_.rows(
        work(formula),
        {labels_, logits_, options_.class_weight, uses_weights ? all_weights() : kAbsent,
         uses_weights ? count() : kAbsent, column(stats, 0), column(stats, 1), loss, g, dlogits});
  }

 private:
  void read_attributes() {
    const double smoothing = options_.label_smoothing;
    if (!(smoothing >= 0 && smoothing <= 1)) {
      call_.refuse("label_smoothing must be from 0 to 1, got ", Scalar(smoothing));
    }
    auto& c = attributes_;
    c.kept = 1 - smoothing;
    c.spread = smoothing / static_cast<double>(std::max<std::int64_t>(rows_.width, 1));
    c.z_loss = wide_attribute(call_, "z_loss", options_.z_loss, wide_, Sign::NotNegative);
    c.rate = c.scale = wide_attribute(call_, "scale", options_.scale, wide_);
    if (!options_.softcap) return;
    c.softcap = wide_attribute(call_, "softcap", *options_.softcap, wide_, Sign::Positive);
    c.rate = wide_attribute(call_, "scale / softcap", options_.scale / *options_.softcap, wide_);
  }

  RowWork work(int formula) const {
    RowWork work(formula, rows_.dtype, rows_.shape, rows_.width, attributes_);
    work.launch.ignored_label = options_.ignore_index;
    return work;
  }

  Tensor column(const Tensor& stats, int which) const {
    return stats.defined() ? with_unit_axes(stats.slice(-1, which, which + 1), rows_.shape) : stats;
  }

  /// What a mean divides by.
  Tensor count() const {
    if (options_.reduction != LossReduction::Mean) return {};
    Tensor count = call_.scratch({}, wide_);
    call_.rows(work(math::kRowFormula<math::LabelWeight>), {labels_, options_.class_weight, count});
    return count;
  }

  /// The sum of the class weights, if smoothing needs it.
  Tensor all_weights() const {
    if (!options_.class_weight.defined() || options_.label_smoothing == 0) return {};
    Tensor total = call_.scratch({}, wide_);
    sum_down(call_, options_.class_weight, total);
    return total;
  }

  Call& call_;
  const Tensor& logits_;
  const Tensor& labels_;
  const CrossEntropyOptions& options_;
  RowsOf rows_;
  DType wide_;
  math::Classification::Attributes<double> attributes_{};
};

CrossEntropyOptions cross_entropy_options(const BoundArguments& a) {
  constexpr std::array<std::string_view, 3> kNames{"none", "sum", "mean"};
  const auto& name = a.get<std::string>("reduction");
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) {
    fail(ErrorCode::InvalidArgument, a.op(), ": reduction must be one of ", join(kNames), ", got ",
         quoted(name));
  }
  return {static_cast<LossReduction>(found - kNames.begin()),
          a.get<std::int64_t>("ignore_index"),
          a.get<double>("label_smoothing"),
          a.get<double>("z_loss"),
          a.get<double>("scale"),
          a.optional<double>("softcap"),
          a.input("class_weight")};
}

}  // namespace

void cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& labels,
                   const CrossEntropyOptions& options, const CrossEntropyOutputs& out) {
  Call call(ctx, "cross_entropy");
  const Classifying job(call, logits, labels, options);
  const Tensor& loss = call.output("out", out.loss, job.loss_shape(), job.wide());
  const Tensor& stats = call.output_like({}, "stats", out.stats, job.stats_shape(), job.wide());
  job.run</*kBackward=*/false>(stats, loss, kAbsent, kAbsent);
  call.finish();
}

Tensor cross_entropy(const Context& ctx, const Tensor& logits, const Tensor& labels,
                     const CrossEntropyOptions& options) {
  return returned([&](Tensor* out) { cross_entropy(ctx, logits, labels, options, {out}); });
}

void cross_entropy_grad(const Context& ctx, const CrossEntropySaved& saved, const Tensor& grad,
                        const CrossEntropyOptions& options, const CrossEntropyGradients& out) {
  Call call(ctx, "cross_entropy_grad");
  const auto& [logits, labels, stats] = saved;
  const Classifying job(call, logits, labels, options);
  call.read_wide_or_same("grad", grad);
  call.expect_shape("grad", grad, job.loss_shape());
  if (stats.defined()) {
    call.read_wide_or_same("stats", stats);
    if (stats.dtype() != job.wide()) {
      call.refuse_type("stats must be ", job.wide(), ", got ", stats.dtype());
    }
    call.expect_shape("stats", stats, job.stats_shape());
  }

  call.accumulate(out.accumulate, 1);
  const Tensor& dlogits =
      call.output("dlogits", out.dlogits, logits.shape(), logits.dtype(), logits.size());
  const Tensor& loss = call.output("loss", out.loss, job.loss_shape(), job.wide());
  if (dlogits.defined()) {
    job.run</*kBackward=*/true>(loss.defined() ? kAbsent : stats, loss, grad, dlogits);
  } else {
    job.run</*kBackward=*/false>(kAbsent, loss, kAbsent, kAbsent);
  }
  call.finish();
}

std::vector<Schema> cross_entropy_schemas() {
  using Role = Schema::Role;
  using Type = Schema::Type;
  const Schema::Input labels{"labels", Role::Labels};
  const Schema::Input class_weight{"class_weight", Role::WideOrSame, /*optional=*/true};
  const auto options_and = [](std::initializer_list<Schema::Attribute> more) {
    std::vector<Schema::Attribute> all{{"reduction", Type::Text, std::string("mean")},
                                       {"ignore_index", Type::Integer, std::int64_t{-100}},
                                       {"label_smoothing", Type::Real, 0.0},
                                       {"z_loss", Type::Real, 0.0},
                                       {"scale", Type::Real, 1.0},
                                       {"softcap", Type::Real, Schema::kNone}};
    all.insert(all.end(), more);
    return all;
  };

  const Schema forward{
      .name = "cross_entropy",
      .inputs = {{"logits"}, labels, class_weight},
      .attributes = options_and({{"save_stats", Type::Flag, std::int64_t{0}}}),
      .outputs = {{"result", Role::Wide}, {"stats", Role::Wide, /*optional=*/true, "save_stats"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        cross_entropy(ctx, a.input("logits"), a.input("labels"), cross_entropy_options(a),
                      {a.output(), a.output("stats")});
      }};
  const Schema backward{
      .name = "cross_entropy_grad",
      .inputs = {{"logits"},
                 labels,
                 {"grad", Role::WideOrSame},
                 class_weight,
                 {"stats", Role::Wide, /*optional=*/true}},
      .attributes =
          options_and({{"return_loss", Type::Flag, std::int64_t{0}}, Schema::accumulate()}),
      .outputs = {{"dlogits"}, {"loss", Role::Wide, /*optional=*/true, "return_loss"}},
      .run = [](const Context& ctx, const BoundArguments& a) {
        cross_entropy_grad(ctx, {a.input("logits"), a.input("labels"), a.input("stats")},
                           a.input("grad"), cross_entropy_options(a),
                           {a.output("dlogits"), a.output("loss"), a.accumulate()});
      }};
  return {forward, backward};
}

}  // namespace pullback
